import operator
from typing import Any

import numpy as np

from plmdb.db.results import Result, derive_result
from plmdb.errors import UsageError
from plmdb.options import StrPath
from plmdb.scoring.hits import Hits
from plmdb.writers.columns import SCORES
from plmdb.writers.files import refuse_overwrite

_COMPARISONS: dict[str, Any] = {"le": operator.le, "ge": operator.ge, "e": operator.eq}


def filterdb(
    result: StrPath,
    output: StrPath,
    *,
    extract_lines: int | None = None,
    filter_column: str | None = None,
    comparison_operator: str | None = None,
    comparison_value: float | None = None,
) -> None:
    """Keep the hits that pass a comparison, and of those each query's first `extract_lines`."""
    refuse_overwrite(output, result)
    source, comparison = Result.open(result, None, None), (filter_column, comparison_operator, comparison_value)
    if (
        comparison.count(None) not in (0, 3)
        or not (extract_lines or filter_column)
        or comparison_operator not in (None, *_COMPARISONS)
    ):
        raise UsageError("give --extract-lines, or --filter-column with --comparison-operator and --comparison-value")
    stored = {
        name: column
        for name, column in ({"evalue": "evalue", "bits": "bits"} | SCORES).items()
        if column in source.column_names
    }
    if filter_column and filter_column not in stored:
        raise UsageError(f"--filter-column: {result} has the columns {', '.join(stored)}")

    def filtered(hits: Hits) -> Hits:
        if filter_column and comparison_operator:
            hits = hits.where(_COMPARISONS[comparison_operator](hits.columns[stored[filter_column]], comparison_value))
        ranks = np.arange(hits.counts.sum()) - np.repeat(hits.counts.cumsum() - hits.counts, hits.counts)
        return hits.where(ranks < extract_lines) if extract_lines else hits

    derive_result(output, [source], f"filterdb {extract_lines} {comparison}", map(filtered, source.batches(2**16)))
