import logging
from typing import Any

import numpy as np

from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, require
from plmdb.exchange.identifiers import match_ids, some_of
from plmdb.exchange.streams import refuse_overwrite, to_bytes, to_text, write_bytes
from plmdb.exchange.tmscores import read_tm_scores
from plmdb.models import records
from plmdb.options import Options
from plmdb.steps.sides import current_embedding

log = logging.getLogger(__name__)

_FEWEST_PAIRS = 100


def trainpredictor(database: StrPath, scores: StrPath, output: StrPath, **options: Any) -> None:
    """Train an SS-predictor on the database's vectors, from a table of its proteins' TM-scores."""
    require("torch", "torch")
    from plmdb.training.predictor import indexed_pairs, train_predictor

    refuse_overwrite(output, database, scores)
    sequences = Sequences.open(database)
    embedding = current_embedding(sequences, Options.of(**options))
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
    used, recipe = np.array(list(rows.values())), embedding.recipe
    predictor = train_predictor(recipe.vector_kind, embedding.whole(used), sequences.lengths(used), pairs, truth)
    with write_bytes(output) as file:
        file.write(records.to_bytes(predictor))
    log.info("%s: trained on %s pairs of %s vectors", output, f"{len(pairs):,}", recipe)
