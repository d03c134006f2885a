"""Score given paths column by column, and cut each down to the part that is homologous."""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.simd import helper, kernel
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY, append_step


class ColumnScoring(NamedTuple):
    """A pair scores the product of its codes, which may be empty, plus profile[target letter & 31, query position]."""

    codes: Any
    profile: Any
    gap_open: int
    gap_extend: int


class Trimming(NamedTuple):
    """A pair must score `least`, or `share` of the mean in the path's best `window` pairs if that is more."""

    least: int
    share: float
    window: int
    cut: int  # the cost of moving an end
    drop: int  # a path is broken where it loses this much


@helper
def _column_scores(scoring: ColumnScoring, codes: Any, letters: Any, i: int, j: int, steps: Any, out: Any) -> int:
    """The number of columns of a path from i and j on. out[0] gets their scores and out[1] their operations."""
    column = 0
    for step in steps:
        operation = step & 3
        for k in range(step >> 2):
            score = -scoring.gap_extend if k else -scoring.gap_open
            if operation == PAIR:
                product = np.int32(0)
                for feature in range(scoring.codes.shape[1]):
                    product = np.int32(product + scoring.codes[i, feature] * codes[j, feature])
                score = product + scoring.profile[min(letters[j] & 31, len(scoring.profile) - 1), i]
            out[0, column], out[1, column], column = score, operation, column + 1
            i, j = i + (operation != TARGET_ONLY), j + (operation != QUERY_ONLY)
    return column


@helper
def _best_window(columns: Any, count: int, window: int) -> float:
    """The highest mean score of `window` pairs in a row, or of all if there are fewer."""
    total = pairs = oldest = 0
    best = -(2**62)
    for column in range(count):
        if columns[1, column] == PAIR:
            total, pairs = total + columns[0, column], pairs + 1
            while pairs > window:
                if columns[1, oldest] == PAIR:
                    total, pairs = total - columns[0, oldest], pairs - 1
                oldest += 1
            if pairs == window:
                best = max(best, total)
    return best / window if pairs == window else total / max(pairs, 1)


@helper
def _best_segment(columns: Any, count: int, shift: int, cut: int, drop: int) -> tuple[int, int, int]:
    """Its worth, its first column and its end. It begins and ends with a pair."""
    best, best_start, best_end = -(2**62), 0, 0
    start, running, peak = 0, cut, cut
    for column in range(count):
        is_pair = columns[1, column] == PAIR
        if running < 0 or running < peak - drop:
            if not is_pair:
                continue
            start, running, peak = column, 0, 0
        running += columns[0, column] - shift * is_pair
        peak = max(peak, running)
        worth = running + cut * (column == count - 1)
        if is_pair and worth > best:
            best, best_start, best_end = worth, start, column + 1
    return best, best_start, best_end


@kernel
def score_paths(
    scoring: ColumnScoring, codes: Any, letters: Any, starts: Any, paths: Any, steps: Any, columns: Any, out: Any
) -> None:
    """`paths` has the rows that `trace_targets` writes.

    `out` gets each path's number of pairs, and the sums over those, over all its columns and over its best segment.
    """
    used = 0
    for k in range(len(starts)):
        path_steps, used = steps[used : used + paths[k, 5]], used + paths[k, 5]
        count = _column_scores(scoring, codes, letters, paths[k, 1], starts[k] + paths[k, 3], path_steps, columns)
        for column in range(count):
            out[k, 0] += columns[1, column] == PAIR
            out[k, 1] += columns[0, column] * (columns[1, column] == PAIR)
            out[k, 2] += columns[0, column]
        out[k, 3] = max(_best_segment(columns, count, 0, 0, 2**40)[0], 0)


@kernel
def trim_paths(
    scoring: ColumnScoring,
    trimming: Trimming,
    codes: Any,
    letters: Any,
    starts: Any,
    paths: Any,
    steps: Any,
    columns: Any,
) -> None:
    """Rewrite `paths` and `steps` with the best segment of each path. The scores stay those of the whole."""
    read = written = 0
    for k in range(len(starts)):
        path_steps, read = steps[read : read + paths[k, 5]], read + paths[k, 5]
        count = _column_scores(scoring, codes, letters, paths[k, 1], starts[k] + paths[k, 3], path_steps, columns)
        shift = max(trimming.least, int(trimming.share * _best_window(columns, count, trimming.window)))
        _, start, end = _best_segment(columns, count, shift, trimming.cut, trimming.drop)
        i, j, used = paths[k, 1], paths[k, 3], 0
        for column in range(end):
            operation = np.int64(columns[1, column])
            if column == start:
                paths[k, 1], paths[k, 3] = i, j
            if column >= start:
                used = append_step(steps[written:], used, operation, 1)
            i, j = i + (operation != TARGET_ONLY), j + (operation != QUERY_ONLY)
        paths[k, 2], paths[k, 4], paths[k, 5] = i, j, used
        written += used
