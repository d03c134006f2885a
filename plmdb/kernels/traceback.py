"""Recover alignments from the cell scores alone, in memory that grows as length ** 1.5.

The target is filled in spans. Only each span's first column is kept, and the traceback
fills a span again when it reaches it. Most pairs fit in one span.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.dynamic import Rules, StripedQuery, border, fill, first_column, profile_row
from plmdb.kernels.products import ROWS, aligned_zeros, product_excess
from plmdb.kernels.simd import LANES, brief_kernel, greater_lanes, helper, inline, kernel, load, store

# A step of the backtrace is count << 2 | operation.
PAIR, QUERY_ONLY, TARGET_ONLY = range(3)
SPAN_CELLS = 2**22
_reused = threading.local()


class Canvas(NamedTuple):
    span: int
    columns: Any
    checkpoints: Any


def canvas_bytes(query_length: int, target_length: int) -> int:
    """About what a pair needs that does not fit in one span."""
    return 8 * query_length * math.isqrt(2 * target_length)


def canvas(query: StripedQuery, longest_target: int, span_cells: int = SPAN_CELLS) -> Canvas:
    height = len(query.gaps)
    span = min(longest_target, max(span_cells // height, math.isqrt(2 * longest_target)))
    spans = -(-longest_target // span)
    size = (span + 1 + ROWS) * height  # `_find` looks at a whole block
    if len(getattr(_reused, "columns", ())) < size:  # fresh pages would cost as much as filling them
        _reused.columns = aligned_zeros(max(size, 2 * SPAN_CELLS), np.int32)
    return Canvas(span, _reused.columns, aligned_zeros(2 * spans * height, np.int32))


@inline
def _copy(source: Any, source_at: int, out: Any, out_at: int, count: int) -> None:
    for at in range(0, count, LANES):
        store(out, out_at + at, load(source, source_at + at))


@helper
def _fill_span(
    query: StripedQuery, rules: Rules, codes: Any, letters: Any, origin: int, length: int, start: int, canvas: Canvas
) -> Any:
    height = len(query.gaps)
    saved = 2 * (start // canvas.span) * height
    _copy(canvas.checkpoints, saved, canvas.columns, 0, height)
    _copy(canvas.checkpoints, saved + height, query.gaps, 0, height)
    stop = min(start + canvas.span, length)
    return fill(query, rules, codes, letters, origin, start, stop, canvas.columns, height)


@helper
def _fill_all(
    query: StripedQuery, rules: Rules, codes: Any, letters: Any, origin: int, length: int, canvas: Canvas
) -> Any:
    height = len(query.gaps)
    first_column(query, rules, canvas.columns)
    best = best_block = 0
    for start in range(0, length, canvas.span):
        saved = 2 * (start // canvas.span) * height
        _copy(canvas.columns, min(start, canvas.span) * height, canvas.checkpoints, saved, height)
        _copy(query.gaps, 0, canvas.checkpoints, saved + height, height)
        peak, block = _fill_span(query, rules, codes, letters, origin, length, start, canvas)
        if peak > best:
            best, best_block = peak, block
    return best, best_block


@inline
def _cell(query: StripedQuery, rules: Rules, columns: Any, start: int, i: int, j: int) -> int:
    """The best score of i query residues against j target residues."""
    return columns[(j - start) * len(query.gaps) + query.slots[i - 1]] if i else border(j, rules)


@inline
def _pair_score(query: StripedQuery, codes: Any, letters: Any, i: int, residue: int) -> int:
    letter = profile_row(query, letters[residue])
    total = np.int32(0)
    for k in range(codes.shape[1]):
        total = np.int32(total + query.codes[i, k] * codes[residue, k] + product_excess(query.codes[i, k]))
    return int(total + query.profile[letter, query.slots[i]])  # from which the excess was taken


@inline
def _find(query: StripedQuery, rules: Rules, columns: Any, start: int, block: int, best: int) -> tuple[int, int]:
    height = len(query.gaps)
    for j in range(block + 1, block + ROWS + 1):
        for at in range(0, height, LANES):
            if greater_lanes(load(columns, (j - start) * height + at), best - 1):
                for i in range(1, query.length + 1):
                    if _cell(query, rules, columns, start, i, j) == best:
                        return i, j
    return 0, 0


@inline
def append_step(steps: Any, used: int, operation: int, count: int) -> int:
    if used and steps[used - 1] & 3 == operation:
        steps[used - 1] += count << 2
    elif count:
        steps[used] = count << 2 | operation
        used += 1
    return used


@helper
def _trace(
    query: StripedQuery,
    rules: Rules,
    codes: Any,
    letters: Any,
    origin: int,
    length: int,
    canvas: Canvas,
    steps: Any,
    out: Any,
) -> None:
    columns = canvas.columns
    best, block = _fill_all(query, rules, codes, letters, origin, length, canvas)
    start = (length - 1) // canvas.span * canvas.span
    i, j = query.length, length
    if rules.local:
        if block < start:
            start = block // canvas.span * canvas.span
            _fill_span(query, rules, codes, letters, origin, length, start, canvas)
        i, j = _find(query, rules, columns, start, block, best) if best else (0, 0)
    value = _cell(query, rules, columns, start, i, j)
    out[0], out[2], out[4] = value, i, j
    used, in_gap = 0, False
    while i and j and (value or not rules.local):
        if j == start:
            start -= canvas.span
            _fill_span(query, rules, codes, letters, origin, length, start, canvas)
        if in_gap:
            used = append_step(steps, used, TARGET_ONLY, 1)
            j -= 1
            in_gap = _cell(query, rules, columns, start, i, j) != value + rules.open
            value += rules.extend if in_gap else rules.open
            continue
        before = _cell(query, rules, columns, start, i - 1, j - 1)
        if before + _pair_score(query, codes, letters, i - 1, origin + j - 1) == value:
            used = append_step(steps, used, PAIR, 1)
            i, j, value = i - 1, j - 1, before
            continue
        in_gap = True  # along the target, unless a gap along the query explains the cell
        for skipped in range(1, i + 1):
            opened = value + rules.open + (skipped - 1) * rules.extend
            if opened > best:
                break
            if _cell(query, rules, columns, start, i - skipped, j) == opened:
                used = append_step(steps, used, QUERY_ONLY, skipped)
                i, value, in_gap = i - skipped, opened, False
                break
    if not rules.local:
        used = append_step(steps, append_step(steps, used, QUERY_ONLY, i), TARGET_ONLY, j)
        i = j = 0
    for k in range(used // 2):
        steps[k], steps[used - 1 - k] = steps[used - 1 - k], steps[k]
    out[1], out[3], out[5] = i, j, used


@helper
def _lower_profile(query: StripedQuery, shift: int) -> None:
    for at in range(0, query.profile.size if shift else 0, LANES):
        store(query.profile, at, load(query.profile, at) - shift)


@kernel
def trace_targets(
    query: StripedQuery,
    rules: Rules,
    codes: Any,
    letters: Any,
    starts: Any,
    lengths: Any,
    shifts: Any,
    canvas: Canvas,
    steps: Any,
    out: Any,
) -> None:
    """Write the backtraces back to back in `steps`, and a row of `out` for each target:

    score, query start, query end, target start, target end, number of steps.
    Every pair of residues with target k scores shifts[k] less.
    """
    used = 0
    for k in range(len(starts)):
        _lower_profile(query, shifts[k])
        _trace(query, rules, codes, letters, starts[k], lengths[k], canvas, steps[used:], out[k])
        _lower_profile(query, -shifts[k])
        used += out[k, 5]


@brief_kernel
def count_columns(query_letters: Any, letters: Any, starts: Any, traces: Any, steps: Any, out: Any) -> None:
    """For each trace, count its pairs, its identical pairs and its gaps."""
    used = 0
    for k in range(len(starts)):
        i, j = traces[k, 1], starts[k] + traces[k, 3]
        pairs = identical = gaps = 0
        for step in steps[used : used + traces[k, 5]]:
            count, operation = step >> 2, step & 3
            if operation == PAIR:
                pairs += count
                for n in range(count):
                    identical += query_letters[i + n] == letters[j + n]
            gaps += operation != PAIR
            i += count * (operation != TARGET_ONLY)
            j += count * (operation != QUERY_ONLY)
        used += traces[k, 5]
        out[k, 0], out[k, 1], out[k, 2] = pairs, identical, gaps
