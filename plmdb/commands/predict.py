from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from plmdb.db.layer import StrPath
from plmdb.exchange.mmseqs_results import AnyResult, open_result
from plmdb.exchange.streams import refuse_overwrite
from plmdb.options import Options
from plmdb.scoring.hits import Hits
from plmdb.steps.predict import predict_hits
from plmdb.steps.prefilter import prefilter_hits
from plmdb.steps.search import with_progress
from plmdb.steps.sides import Sides
from plmdb.steps.storing import HITS_PER_BATCH, store


def _find(source: AnyResult | None, sides: Sides) -> Iterator[Hits]:
    pairs = source.batches(HITS_PER_BATCH, rows=sides.rows) if source else prefilter_hits(sides)
    return with_progress("Predicting", sides, predict_hits(sides, pairs))


def predict(query: StrPath, target: StrPath, result: StrPath | None, output: StrPath, **given: Any) -> None:
    """Predict the TM-score of each pair in `result`, or of all pairs if it is None."""
    options = Options.of(**given)
    sides = Sides.open(query, target, options if result else replace(options, candidates="all"))
    source = open_result(result, sides.query.sequences, sides.target.sequences) if result else None
    if result:
        refuse_overwrite(output, result)
    store("predict", sides.embedded(), output, partial(_find, source), source)
