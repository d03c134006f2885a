"""Posterior decoding in a band around a path: the chance of each pair of residues, and the path with the most.

Scores and their exponentials come from vector instructions. The sums then run in one fixed order, so that every
instruction set gives the same alignment.
"""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.elementwise import LOG2_E, exp2
from plmdb.kernels.products import product_with_row
from plmdb.kernels.simd import LANES, helper, inline, kernel, largest, load, maximum, minimum, store, to_floats
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY, append_step

_HUGE = 1e100  # sums are scaled down by this when they pass it
_STOP = 3


class BandedQuery(NamedTuple):
    """Positions run along the last axis, which has LANES more than the query."""

    length: int
    words: Any  # [word, position]: its codes
    profile: Any  # [target letter & 31, position], less the excess of the product


class Decoding(NamedTuple):
    nats: float  # per unit of score
    gap_open: float  # the odds of a gap's first residue
    gap_extend: float
    least_chance: float  # a pair adds its chance less this to the path's worth
    margin: int  # of the band, on each side of the path
    overhang: int  # how far the band goes on past the path's ends


class Band(NamedTuple):
    """Working memory. Target position j has the query positions low[j] to high[j], in the cells from first[j] on."""

    low: Any
    high: Any
    first: Any
    scales: Any  # [direction, target position]: how often the sums had been scaled down
    odds: Any
    incoming: Any  # [direction, cell]: the odds of all that may come before the cell's pair
    moves: Any
    column: Any  # [3, query position]


@helper
def _lay_band(query: BandedQuery, length: int, path: Any, steps: Any, decoding: Decoding, band: Band) -> Any:
    """The first and the last + 1 of the target positions that it covers."""
    _, query_start, query_end, target_start, target_end, _ = path
    start = target_start - min(decoding.overhang, target_start, query_start + decoding.margin)
    stop = target_end + min(decoding.overhang, length - target_end, query.length - query_end + decoding.margin)
    for j in range(start, target_start):
        band.low[j] = band.high[j] = query_start - (target_start - j)
    i, j = query_start, target_start
    for step in steps:
        count, operation = step >> 2, step & 3
        if operation == QUERY_ONLY:
            i += count
            band.high[max(j - 1, start)] = i - 1
            continue
        for _ in range(count):
            band.low[j] = band.high[j] = i
            i, j = i + (operation == PAIR), j + 1
    for j in range(target_end, stop):
        band.low[j] = band.high[j] = query_end + (j - target_end)
    band.first[start] = 0
    for j in range(start, stop):
        band.low[j] = min(max(band.low[j] - decoding.margin, 0), query.length - 1)
        band.high[j] = min(max(band.high[j] + decoding.margin + 1, 1), query.length)
        band.first[j + 1] = band.first[j] + band.high[j] - band.low[j]
    return start, stop


@helper
def _fill_odds(
    query: BandedQuery, codes: Any, letters: Any, origin: int, start: int, stop: int, nats: float, band: Band
) -> None:
    scale = np.float32(nats * LOG2_E)
    for j in range(start, stop):
        row_at = min(letters[origin + j] & 31, len(query.profile) - 1) * query.profile.shape[1]
        for i in range(band.low[j], band.high[j], LANES):
            scores = product_with_row(query.words, i, codes, origin + j) + load(query.profile, row_at + i)
            store(band.odds, band.first[j] + i - band.low[j], exp2(minimum(to_floats(scores) * scale, 60.0)))


@inline
def _sweep(direction: int, start: int, stop: int, decoding: Decoding, band: Band) -> Any:
    """Sum the odds of all local paths, forwards (0) or backwards (1). The total, and how often it was scaled down."""
    paired, gapped, either = band.column[0], band.column[1], band.column[2]  # one position is left free at each end
    for i in range(band.low[start], band.high[stop - 1] + 2):
        paired[i] = gapped[i] = either[i] = 0
    incoming, step = band.incoming[direction], 1 - 2 * direction
    total, empty_path, scalings = 0.0, 1.0, 0
    for done in range(stop - start):
        j = stop - 1 - done if direction else start + done
        width = band.high[j] - band.low[j]
        i = band.high[j] if direction else band.low[j] + 1
        cell = band.first[j + 1] - 1 if direction else band.first[j]
        diagonal, either[i - step] = either[i - step], 0.0
        along_query = 0.0
        band.scales[direction, j] = scalings
        for k in range(width):
            at, place = np.uint64(i + k * step), np.uint64(cell + k * step)
            before = empty_path + diagonal
            pair = before * band.odds[place]
            along_target = paired[at] * decoding.gap_open + gapped[at] * decoding.gap_extend
            incoming[place], diagonal = before, either[at]
            paired[at], gapped[at], either[at] = pair, along_target, pair + along_target + along_query
            along_query = along_query * decoding.gap_extend + pair * decoding.gap_open
            total += pair
        if total > _HUGE:
            for i in range(band.low[j] + 1, band.high[j] + 1):
                paired[i], gapped[i], either[i] = paired[i] / _HUGE, gapped[i] / _HUGE, either[i] / _HUGE
            total, empty_path, scalings = total / _HUGE, empty_path / _HUGE, scalings + 1
    return total, scalings


@helper
def _fill_chances(start: int, stop: int, total: float, scalings: int, band: Band) -> float:
    """Turn `odds` into chances. The highest of them."""
    forward, backward = band.incoming[0], band.incoming[1]
    for j in range(start, stop):
        excess = band.scales[0, j] + band.scales[1, j] - scalings
        factor = (_HUGE ** float(excess) if excess else 1.0) / total
        for cell in range(band.first[j], band.first[j + 1]):
            place = np.uint64(cell)
            band.odds[place] *= forward[place] * factor * backward[place]
    for cell in range(band.first[stop], band.first[stop] + LANES):
        band.odds[cell] = 0
    highest = load(band.odds, 0)
    for cell in range(LANES, band.first[stop], LANES):
        highest = maximum(highest, load(band.odds, cell))
    return largest(highest)


@helper
def _best_path(start: int, stop: int, least_chance: float, band: Band) -> Any:
    """Fill `moves`, backwards. The best path's worth, and where it starts."""
    worth, gap_cost = band.column[0], least_chance / 2
    for i in range(band.low[start], band.high[stop - 1] + 1):
        worth[i] = 0
    best, best_i, best_j = 0.0, 0, 0
    for j in range(stop - 1, start - 1, -1):
        low, high, first = band.low[j], band.high[j], band.first[j]
        diagonal, worth[high], below = worth[high], 0.0, 0.0
        for k in range(high - low - 1, -1, -1):
            at, place = np.uint64(low + k), np.uint64(first + k)
            pair, across, down = diagonal + (band.odds[place] - least_chance), worth[at] - gap_cost, below - gap_cost
            diagonal, undeflected = worth[at], max(max(pair, across), 0.0)
            below = worth[at] = max(undeflected, down)
            move = QUERY_ONLY if down > undeflected else TARGET_ONLY if across > pair else PAIR
            band.moves[place] = move if below > 0 else _STOP
            if pair > best:
                best, best_i, best_j = pair, low + k, j
    return best, best_i, best_j


@kernel
def decode_targets(
    query: BandedQuery,
    decoding: Decoding,
    codes: Any,
    letters: Any,
    starts: Any,
    lengths: Any,
    guides: Any,
    guide_steps: Any,
    band: Band,
    paths: Any,
    steps: Any,
    chances: Any,
) -> None:
    """`guides` and `paths` have the rows that `trace_targets` writes. `chances` gets a value for each pair."""
    guide_at = used = paired = 0
    for k in range(len(starts)):
        guide, guide_at = guide_steps[guide_at : guide_at + guides[k, 5]], guide_at + guides[k, 5]
        if not len(guide):
            continue
        path = guides[k, 0], guides[k, 1], guides[k, 2], guides[k, 3], guides[k, 4], guides[k, 5]
        start, stop = _lay_band(query, lengths[k], path, guide, decoding, band)
        _fill_odds(query, codes, letters, starts[k], start, stop, decoding.nats, band)
        total, scalings = _sweep(0, start, stop, decoding, band)
        _sweep(1, start, stop, decoding, band)
        # Even a pair of which nothing is likely gets an alignment.
        least_chance = min(decoding.least_chance, _fill_chances(start, stop, total, scalings, band) / 3)
        worth, i, j = _best_path(start, stop, least_chance, band)
        paths[k, 1], paths[k, 3], count = i, j, 0
        while worth and j < stop and band.low[j] <= i < band.high[j]:
            place = band.first[j] + i - band.low[j]
            move = np.int64(band.moves[place])
            if move == _STOP:
                break
            count = append_step(steps[used:], count, move, 1)
            if move == PAIR:
                chances[paired], paired = round(255 * min(band.odds[place], 1.0)), paired + 1
            i, j = i + (move != TARGET_ONLY), j + (move != QUERY_ONLY)
        paths[k, 2], paths[k, 4], paths[k, 5] = i, j, count
        used += count
