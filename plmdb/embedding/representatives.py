"""Choose the segments of a redundant database, so that each family of near copies is embedded once."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.clustering.joining import NEAR_COPIES, Joined, join
from plmdb.clustering.linear import MEMBER, REPRESENTATIVE, UNDECIDED, distinct_rows, near_copies
from plmdb.clustering.segmenting import append_segments
from plmdb.db import segments
from plmdb.db.attributes import ALIGNMENTS
from plmdb.db.embeddings import Embedding, find_stored
from plmdb.db.segments import Segments
from plmdb.db.sequences import EMBEDDING_PREFIX, Sequences, first_rows
from plmdb.embedding.plan import LayerPlan
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.parallel import Workers
from plmdb.readers.clusters import clusters_digest, read_clusters
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import is_current, layer_names, manifest_path, open_layer
from plmdb.storage.scratch import zeros
from plmdb.storage.writer import commit, draft_layer, drafts, remove_layer

log = logging.getLogger(__name__)

# In residues times the model's weights, so that every machine decides alike. A million residues for ESM-2 150M,
# which takes two cores three minutes.
WORTH_SAVING = 1.2e14


def _segments_name(plan: LayerPlan) -> str:
    return segments.PREFIX + plan.name.removeprefix(EMBEDDING_PREFIX)


def _roles(sequences: Sequences, sources: Sequence[Embedding]) -> tuple[NDArray[np.uint8], int, int]:
    """What is embedded already is a representative. Also the residues of all distinct sequences, and of the others."""
    roles, distinct, missing = zeros((len(sequences),), np.uint8), 0, 0
    for run in chunks(range(len(sequences))):
        rows = distinct_rows(sequences, run)
        is_embedded, lengths = (
            np.array(list(map(bool, find_stored(sources, sequences.digests[rows]))), bool),
            sequences.lengths(rows),
        )
        roles[rows[is_embedded]] = REPRESENTATIVE
        distinct, missing = distinct + int(lengths.sum()), missing + int(lengths[~is_embedded].sum())
    return roles, distinct, missing


def _earlier_pairs(sources: Sequence[Embedding]) -> Iterator[Sequence[NDArray[np.bytes_]]]:
    for earlier in filter(None, (source.segments for source in sources)):
        for run in chunks(range(earlier.proteins)):
            yield earlier.digests[earlier.homes(np.array(run))], earlier.layer["protein_digests"][run.start : run.stop]


def _joined_as_given(
    pairs: Iterable[Sequence[NDArray[np.bytes_]]], sequences: Sequences, roles: NDArray[np.uint8], workers: Workers
) -> Iterator[Joined]:
    """From the digests of representatives and members. A member that is too far to borrow codes stays undecided."""
    for digests in pairs:
        rows = np.array([first_rows(sequences.layer, side) for side in digests])
        leaders, members = rows[:, (rows >= 0).all(axis=0) & (roles[rows[0]] != MEMBER)]
        roles[leaders] = REPRESENTATIVE
        # Copies of one sequence may lie in several clusters. The first decides.
        chosen = np.flatnonzero(roles[members] == UNDECIDED)
        if len(chosen := chosen[np.unique(members[chosen], return_index=True)[1]]):
            yield (joined := join(sequences, leaders[chosen], members[chosen], NEAR_COPIES, workers))
            roles[joined.alignments["target"]] = MEMBER


def _clusters(
    plan: LayerPlan, sources: Sequence[Embedding], roles: NDArray[np.uint8], workers: Workers
) -> Iterator[Joined]:
    sequences = plan.sequences
    if plan.clusters:
        given = ([sequences.digests[rows] for rows in pairs] for pairs in read_clusters(plan.clusters, sequences))
        yield from _joined_as_given(given, sequences, roles, workers)
    else:  # earlier members keep their representatives, so that nothing of them is embedded again
        yield from _joined_as_given(_earlier_pairs(sources), sequences, roles, workers)
        yield from near_copies(sequences, NEAR_COPIES, workers, roles)


def choose_segments(database: Path, plan: LayerPlan, sources: Sequence[Embedding], workers: Workers) -> Segments | None:
    """None if every protein is to be embedded. Those that `sources` hold cost nothing, and so are representatives.

    The choice is stored, for the other shards and for a run that continues this one.
    """
    if plan.representatives is False or manifest_path(database, ALIGNMENTS).exists():  # a family is its own
        return None
    sequences, calibration, name = plan.sequences, plan.encoder.calibration, _segments_name(plan)
    weights = 12 * int(calibration.layers.max()) * len(calibration.heads.vectors.centre) ** 2
    least_saving = -np.inf if plan.representatives else WORTH_SAVING / weights
    if len(sequences.residues) < least_saving:
        return None
    digest = clusters_digest(plan.clusters, sequences) if plan.clusters else ""
    identity = fingerprint(sequences.content, digest)
    with draft_layer(database, name, wait=True) as draft:
        if not is_current(database, name, identity):
            roles, distinct, missing = _roles(sequences, sources)
            if missing < least_saving:
                return None
            facts = append_segments(draft, sequences, _clusters(plan, sources, roles, workers))
            commit(
                draft,
                identity,
                version=segments.VERSION,
                clusters=digest,
                saved=distinct - draft.rows("residues"),
                **facts,
            )
        chosen = Segments(open_layer(database, name))
    if chosen.layer.fact("saved", int) < least_saving:
        return None
    log.info(
        "%s: %s representatives stand for %s proteins; --representatives 0 would embed %s residues more",
        database,
        *(f"{count:,}" for count in (chosen.representatives, len(sequences), chosen.layer.manifest["saved"])),
    )
    return chosen


def remove_segments(database: StrPath, plan: LayerPlan) -> None:
    """Once the embedding is complete, as that holds them too."""
    if _segments_name(plan) in (*layer_names(database, segments.PREFIX), *drafts(database)):
        with suppress(PlmdbError):  # another shard is at it, or the database is not ours
            remove_layer(database, _segments_name(plan))
