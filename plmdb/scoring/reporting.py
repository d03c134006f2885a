"""Which alignments are reported, and their columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.options import AlignOptions
from plmdb.scoring.alignment import Traces
from plmdb.scoring.hits import PAIR_COLUMNS, Columns, take


def pair_columns(columns: Columns, *also: str) -> Columns:
    """Each target once, with what is known about the pair but not about an earlier alignment."""
    kept = {name: columns[name] for name in (*PAIR_COLUMNS, *also) if name in columns}
    if len(set(kept["target"].tolist())) == len(kept["target"]):
        return kept
    return take(kept, np.sort(np.unique(kept["target"], return_index=True)[1]))


def trace_columns(traces: Traces, unit: float) -> Columns:
    columns = traces._asdict()
    return {"raw_score": columns.pop("score") / unit} | columns


def passes_filters(
    columns: Columns, query_length: Any, lengths: NDArray[Any], options: AlignOptions
) -> NDArray[np.bool_]:
    if not (options.coverage or options.min_seq_id or options.min_aln_len):
        return columns["step_count"] > 0
    query_span, target_span = (columns[f"{side}_end"] - columns[f"{side}_start"] for side in ("query", "target"))
    of_query, of_target, ratio = query_span / query_length, target_span / lengths, lengths / query_length
    coverage = [
        np.minimum(of_query, of_target),
        of_target,
        of_query,
        ratio * (ratio <= 1),
        (ratio >= 1) / ratio,
        np.minimum(ratio, 1 / ratio),
    ][options.cov_mode]
    length = query_span + target_span - columns["pairs"]
    is_enough = (coverage >= options.coverage) & (length >= options.min_aln_len)
    return (
        (columns["step_count"] > 0) & is_enough & (columns["identities"] / np.maximum(length, 1) >= options.min_seq_id)
    )
