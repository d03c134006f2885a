import logging

import numpy as np

from plmdb.embedding.plan import Holdings, stored_embedding
from plmdb.errors import PlmdbError, require
from plmdb.models import records
from plmdb.options import EmbeddingOptions, Representation, StrPath
from plmdb.parallel import usable_cores
from plmdb.readers.identifiers import match_ids, some_of
from plmdb.readers.text import to_bytes, to_text
from plmdb.readers.tmscores import read_tm_scores
from plmdb.writers.files import refuse_other_kind, refuse_overwrite, write_bytes

log = logging.getLogger(__name__)

_FEWEST_PAIRS = 100


def trainpredictor(
    database: StrPath,
    scores: StrPath,
    output: StrPath,
    *,
    model: str | None = None,
    representation: Representation | None = None,
    threads: int | None = None,
) -> None:
    """Train an SS-predictor on the database's vectors, from a table of its proteins' TM-scores."""
    require("torch", "torch").set_num_threads(threads or usable_cores())
    from plmdb.training.predictor import indexed_pairs, train_predictor

    refuse_overwrite(output, database, scores)
    refuse_other_kind(output, "an SS-predictor")
    holdings = Holdings.open(database)
    sequences, embedding = (
        holdings.sequences,
        stored_embedding(holdings, EmbeddingOptions(model, representation, representatives=False)),
    )
    table = read_tm_scores(scores)
    names = {to_bytes(name) for pair in table for name in pair[:2]}
    rows = match_ids(map(sequences.id, range(len(sequences))), names)
    pairs, truth = indexed_pairs(table, {to_text(name): place for place, name in enumerate(rows)})
    if len(pairs) < _FEWEST_PAIRS:
        raise PlmdbError(
            f"{scores}: {len(pairs)} pairs have both ids in {database}; at least {_FEWEST_PAIRS} are needed"
        )
    if unknown := names - rows.keys():
        log.warning(
            "%s: left out %d pairs whose ids match no protein: %s", scores, len(table) - len(pairs), some_of(unknown)
        )
    used, encoder = np.array(list(rows.values())), embedding.encoder
    predictor = train_predictor(encoder.vector_kind, embedding.whole(used), sequences.lengths(used), pairs, truth)
    with write_bytes(output, "an SS-predictor") as file:
        file.write(records.to_bytes(predictor))
    log.info("%s: trained on %s pairs of %s vectors", output, f"{len(pairs):,}", encoder)
