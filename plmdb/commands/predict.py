from typing import Unpack

from plmdb.commands._workflows import run_step
from plmdb.keywords import PredictKeywords, spelled_out
from plmdb.options import SearchOptions, StrPath


@spelled_out
def predict(
    query: StrPath, target: StrPath, result: StrPath | None, output: StrPath, **keywords: Unpack[PredictKeywords]
) -> None:
    """Predict the TM-score of each pair in `result`, or of all pairs if it is None."""
    options = SearchOptions.of(keywords)
    run_step("predict", query, target, result, output, options if result else options.for_all_pairs())
