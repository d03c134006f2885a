"""Affine-gap dynamic programming, shared by every scoring.

A cell scores profile[target letter][query position] plus the dot product of the two residues'
codes, which may be empty. The query is striped over the lanes (Farrar), and gaps that cross
lanes are settled by one prefix scan a column (Daily), so the time does not depend on the scores.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.products import ROWS, aligned_zeros, copy_operand, product_excess, product_operand_rows
from plmdb.kernels.simd import (
    LANES,
    brief_kernel,
    decaying_maximum,
    helper,
    inline,
    kernel,
    largest,
    load,
    maximum,
    prefetch,
    shift_in,
    splat,
    store,
)

FORBIDDEN = -(2**29)
_NEVER = -(2**30)


class Rules(NamedTuple):
    """A gap of n residues costs open + (n - 1) * extend, and a leading one likewise."""

    open: int
    extend: int
    leading_open: int
    leading_extend: int
    local: bool


class StripedQuery(NamedTuple):
    """A query laid out for the kernels, with the memory that they work in."""

    length: int
    slots: Any  # where each position lies in a striped column
    codes: Any
    stripes: Any
    profile: Any
    first_letter: int
    products: Any
    target_words: Any
    gaps: Any  # for each position, the best score that ends in a gap along the target


def stripe_query(codes: NDArray[np.int8], profile: NDArray[np.int32], first_letter: int) -> StripedQuery:
    """`profile` is [target letter - first_letter, query position]."""
    length, width = codes.shape
    segments = -(-length // LANES)
    # One allocation for all the working memory: this runs several times for every query.
    sizes = [segments * width // 4, segments * len(profile), segments * ROWS, segments, ROWS * width // 4 // LANES + 2]
    memory, ends = aligned_zeros(sum(sizes) * LANES, np.int32), itertools.accumulate(sizes)
    stripes, striped, products, gaps, words = (
        memory[(end - size) * LANES : end * LANES] for size, end in zip(sizes, ends, strict=True)
    )
    stripes, striped = stripes.reshape(segments, width // 4, LANES), striped.reshape(len(profile), -1)
    slots, codes = np.empty(length, np.int64), np.array(codes, order="C")
    query = StripedQuery(length, slots, codes, stripes, striped, first_letter, products, words, gaps)
    _stripe(query, np.ascontiguousarray(profile, np.int32))
    return query


@brief_kernel
def _stripe(query: StripedQuery, profile: Any) -> None:
    segments, words, _ = query.stripes.shape
    for at in range(0, query.profile.size, LANES):
        store(query.profile, at, splat(FORBIDDEN))
    for position in range(query.length):
        lane, segment = divmod(position, segments)
        query.slots[position], total = segment * LANES + lane, 0
        for k in range(4 * words):
            total += query.codes[position, k]
            query.stripes[segment, k // 4, lane] |= (query.codes[position, k] & 0xFF) << 8 * (k % 4)
        for letter in range(len(profile)):
            query.profile[letter, query.slots[position]] = profile[letter, position] - product_excess(total)


@inline
def border(residues: int, rules: Rules) -> int:
    """The score of starting after `residues` residues of one protein."""
    return -(rules.leading_open + (residues - 1) * rules.leading_extend) if residues else 0


@inline
def profile_row(query: StripedQuery, letter: Any) -> int:
    return min(max(letter - query.first_letter, 0), len(query.profile) - 1)  # a damaged file must not crash


@helper
def first_column(query: StripedQuery, rules: Rules, columns: Any) -> None:
    for at in range(0, len(query.gaps), LANES):
        store(columns, at, splat(0))
    if rules.leading_open:
        for position in range(query.length):
            columns[query.slots[position]] = border(position + 1, rules)
    for at in range(0, len(query.gaps), LANES):
        store(query.gaps, at, load(columns, at) - rules.open)


@inline
def _column(
    query: StripedQuery, rules: Rules, column: int, row: int, letter: int, columns: Any, old: int, new: int
) -> Any:
    height = len(query.gaps)
    gap_open, extend = splat(rules.open), splat(rules.extend)
    floor = splat(0 if rules.local else _NEVER)
    diagonal = shift_in(load(columns, old + height - LANES), border(column, rules))
    down = splat(_NEVER)
    for at in range(0, height, LANES):
        score = load(query.products, at * ROWS + row * LANES) + load(query.profile, letter * height + at)
        cell = maximum(diagonal + score, maximum(load(query.gaps, at), floor))
        diagonal = load(columns, old + at)
        store(columns, new + at, cell)
        down = maximum(down - extend, cell - gap_open)
    down = shift_in(down, border(column + 1, rules) - rules.open)
    down = decaying_maximum(down, height // LANES * rules.extend)
    best = floor
    for at in range(0, height, LANES):
        ungapped = load(columns, new + at)
        cell = maximum(ungapped, down)
        store(columns, new + at, cell)
        store(query.gaps, at, maximum(load(query.gaps, at) - extend, cell - gap_open))
        down = maximum(down - extend, ungapped - gap_open)
        best = maximum(best, ungapped)
    return best


@helper
def fill(
    query: StripedQuery,
    rules: Rules,
    codes: Any,
    letters: Any,
    origin: int,
    start: int,
    stop: int,
    columns: Any,
    pitch: int,
) -> tuple[int, int]:
    """Advance from the column at the front of `columns` through target positions start..stop.

    The target begins at `origin`. Each new column goes `pitch` elements after the last.
    Returns the best cell and where the first block of ROWS positions that holds it starts.
    """
    segments, words, _ = query.stripes.shape
    best, best_block = 0, start
    for block in range(start, stop, ROWS):
        count = min(ROWS, stop - block)
        if words:
            copy_operand(codes, origin + block, count, query.target_words)
            for line in range(0, 4 * words * ROWS, 64):
                prefetch(codes, 4 * words * (origin + block + 2 * ROWS) + line)
            for s in range(segments):
                product_operand_rows(
                    query.products,
                    s * ROWS * LANES,
                    query.stripes,
                    s * words * LANES,
                    query.target_words,
                    0,
                    words,
                    1,
                    words,
                    0,
                )
        peaks = splat(0)
        for row in range(count):
            letter = profile_row(query, letters[origin + block + row])
            old = (block + row - start) * pitch
            peaks = maximum(peaks, _column(query, rules, block + row, row, letter, columns, old, old + pitch))
        peak = largest(peaks)
        if peak > best:
            best, best_block = peak, block
    return best, best_block


@kernel
def score_targets(
    query: StripedQuery, rules: Rules, codes: Any, letters: Any, starts: Any, lengths: Any, column: Any, scores: Any
) -> None:
    zero = np.int64(0)
    for i in range(len(starts)):
        first_column(query, rules, column)
        best, _ = fill(query, rules, codes, letters, starts[i], zero, lengths[i], column, zero)
        scores[i] = best if rules.local else column[query.slots[query.length - 1]]
