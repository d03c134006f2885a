"""Sum the odds of all local alignments of a profile with plain letters.

Each lane has a target of its own, so the sums run in one order, and give the same bits, on every instruction set.
"""

from typing import Any

import numpy as np

from plmdb.kernels.simd import LANES, TABLE_WORDS, kernel, load, look_up, minimum, splat, store

# A profile is [position, TABLE_WORDS] odds: of each letter & 31, of which 0 pairs with nothing, and then of the gaps
# that follow the position.
GAP_COLUMNS = OPEN_TARGET, EXTEND_TARGET, OPEN_QUERY, EXTEND_QUERY = range(TABLE_WORDS - 4, TABLE_WORDS)
HIGHEST_ODDS = 1e27  # of the paths that end in one cell, so that the sum over all cells stays finite


@kernel
def sum_paths(profile: Any, letters: Any, starts: Any, lengths: Any, lanes: Any, column: Any, out: Any) -> None:
    """Targets should come by length. `lanes` and `column` are working memory, and `out` has LANES to spare."""
    for first in range(0, len(starts), LANES):
        count = min(LANES, len(starts) - first)
        longest = 0
        for lane in range(count):
            longest = max(longest, lengths[first + lane])
        for j in range(longest):
            store(lanes, j * LANES, splat(0))
        for lane in range(count):
            for j in range(lengths[first + lane]):
                lanes[j * LANES + lane] = letters[starts[first + lane] + j] & 31
        zero, one = splat(np.float32(0)), splat(np.float32(1))
        for i in range(len(profile)):
            store(column, 2 * i * LANES, one)
            store(column, (2 * i + 1) * LANES, zero)
        total = zero
        for j in range(longest):
            indices, diagonal, along_query, column_total = load(lanes, j * LANES), one, zero, zero
            for i in range(len(profile)):
                pair = minimum(look_up(profile, i * TABLE_WORDS, indices) * diagonal, HIGHEST_ODDS)
                diagonal, along_target = load(column, 2 * i * LANES), load(column, (2 * i + 1) * LANES)
                store(column, 2 * i * LANES, pair + along_target + along_query + one)
                along_target = along_target * profile[i, EXTEND_TARGET] + pair * profile[i, OPEN_TARGET]
                store(column, (2 * i + 1) * LANES, along_target)
                along_query = along_query * profile[i, EXTEND_QUERY] + pair * profile[i, OPEN_QUERY]
                column_total = column_total + pair
            total = total + column_total
        store(out, first, total)
