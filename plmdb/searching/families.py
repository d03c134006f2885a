"""Where a database's entries are alignments, turn their embeddings into profiles, as an iteration does with hits."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import spread
from plmdb.db.attributes import ALIGNMENTS, Attributes
from plmdb.db.embeddings import Embedding, EmbeddingWriter
from plmdb.db.sequences import EMBEDDING_PREFIX, Sequences
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.encoder import Arrays
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY
from plmdb.options import Resources
from plmdb.parallel import Workers
from plmdb.scoring.alignment import Traces, with_counts
from plmdb.scoring.predicted import with_letters
from plmdb.searching.iterate import with_codes
from plmdb.searching.query import Queries
from plmdb.searching.target import DatabaseSize, Target
from plmdb.storage.digests import fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.jobs import Job, Part, run_job
from plmdb.storage.layer import has_fingerprint, is_current, open_layer
from plmdb.storage.locks import locked
from plmdb.storage.writer import check_writable

_PSEUDOCOUNTS = 30  # more than in an iteration, where a hit keeps its better E-value
_MOST_EMBEDDED = 16  # members of one family


def _ungapped(member: str) -> bytes:
    return member.replace("-", "").upper().encode()


def _traces(first: NDArray[np.uint8], members: Sequence[str], sequences: Sequences) -> Traces | None:
    """None if the members do not fit."""
    text = np.frombuffer("".join(members).encode(), np.uint8)
    operations = np.select([text == ord("-"), text >= ord("a")], [QUERY_ONLY, TARGET_ONLY], PAIR)
    counts = np.array(list(map(len, members)))
    if (np.add.reduceat(operations != TARGET_ONLY, counts.cumsum() - counts) != len(first)).any():
        return None
    rows = np.column_stack(np.broadcast_arrays(0, 0, len(first), 0, np.diff(sequences.offsets), counts))
    return with_counts(rows, (4 | operations).astype(np.uint32), first, sequences.residues, sequences.offsets[:-1])


@dataclass(frozen=True)
class _FamilyJob(Job):
    sequences: Sequences
    alignments: Attributes
    plain: Embedding
    by_letters: bool  # the predicted profiles change, and no member is embedded

    @property
    def offsets(self) -> NDArray[Any]:
        return self.sequences.offsets

    def disk(self, rows: range) -> float:
        return self.plain.layer.nbytes * len(rows) / len(self.sequences)

    def _members(self, row: int) -> Sequence[str]:
        members = self.alignments[row].get("members", "").split()
        if not all(member.isascii() and _ungapped(member).isalpha() for member in members):
            raise self.alignments.layer.damaged("a member is no sequence")
        return members if self.by_letters else spread(members, _MOST_EMBEDDED)

    def _profile(self, row: int, members: Sequence[str], embedded: Sequence[Arrays]) -> Arrays:
        query, arrays = Queries(self.sequences, coded=self.plain)[row], self.plain.protein(row)
        sequences, rows = Sequences.in_memory(list(map(_ungapped, members))), np.arange(len(members))
        target = Target(sequences, DatabaseSize(len(sequences.residues), len(sequences)))
        if not (traces := _traces(query.letters, members, sequences)):
            raise self.alignments.layer.damaged("a member does not fit its family")
        if self.by_letters:
            mixed = with_letters(arrays["profiles"], query.letters, target.letters(rows), traces, _PSEUDOCOUNTS)
            return arrays | {"profiles": mixed.clip(-127, 127).astype(np.int8)}
        target = replace(target, embedding=Embedding.in_memory(embedded, self.plain.encoder))
        (_, codes), vectors, traits = with_codes(query, target, rows, traces, self.plain.encoder.space)
        found: Arrays = {"codes": codes, "vectors": vectors.values, "vector_scales": vectors.scales}
        return arrays | found | {"traits": np.array([traits[1:]], np.float32)}

    def _writer(self, draft: Draft) -> EmbeddingWriter:
        return EmbeddingWriter(draft, self.plain.encoder, self.plain.detail)

    def append(self, draft: Draft, rows: range, part: Part | None, workers: Workers) -> None:
        wanted = Sequences.in_memory(
            [_ungapped(member) for row in rows if not self.by_letters for member in self._members(row)]
        )
        embedder = Embedder(self.plain.encoder, self.plain.detail._replace(profiles=""), self.resources.gpu)
        writer = self._writer(draft)
        with closing(embedder.embed(wanted, np.arange(len(wanted)), workers)) as embedded:
            for row in rows:
                members = self._members(row)
                own = list(itertools.islice(embedded, len(members)))
                arrays = self._profile(row, members, own) if members else self.plain.protein(row)
                writer.add(self.sequences.digests[row], len(self.sequences.letters(row)), arrays)
                draft.reached(row=row + 1)

    def finish(self, draft: Draft) -> dict[str, Any]:
        return self._writer(draft).finish(self.sequences.content)


def with_members_of(
    sequences: Sequences,
    plain: Embedding | None,
    resources: Resources,
    workers: Workers,
    *,
    by_letters: bool = False,
    repairs: bool = False,
) -> Embedding | None:
    """`plain`, unless there are alignments and it has codes. The layer of profiles is made if it is not there.

    A search checks only what it reads. With `repairs`, all of it is checked, and made again if it is damaged.
    """
    if not (plain and plain.has_codes and (alignments := Attributes.find(sequences, ALIGNMENTS))):
        return plain
    database = sequences.layer.database
    name = f"families-{plain.layer.name.removeprefix(EMBEDDING_PREFIX)}" + ("-letters" if by_letters else "")
    files = plain.layer.manifest["files"]
    identity = fingerprint(alignments.layer.fingerprint, files["profiles" if by_letters else "codes"]["xxh128"])
    if not (is_current if repairs else has_fingerprint)(database, name, identity):
        check_writable(database)
        with locked(database, "embedding-for-searches", wait=True):
            here = replace(resources, shard=None, scheduler=None)
            run_job(_FamilyJob(database, name, identity, here, sequences, alignments, plain, by_letters), workers)
    return Embedding.of(open_layer(database, name), plain.encoder.model)
