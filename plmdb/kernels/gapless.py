"""The best gapless match of profiles with plain letters, in bytes.

A tile of 512 profile positions is striped over eight vectors, which stay in registers while a target streams past.
Sums saturate at -128, which stands for the empty match.
"""

from typing import Any

import numpy as np

from plmdb.kernels.simd import (
    BYTE_LANES,
    add_saturated,
    kernel,
    largest,
    load_bytes,
    maximum,
    minimum,
    rotate,
    splat_bytes,
)

LANE_POSITIONS = 8
TILE = LANE_POSITIONS * BYTE_LANES
EMPTY = -128


@kernel
def scan_tiles(tiles: Any, masks: Any, first_masks: Any, letters: Any, offsets: Any, out: Any) -> None:
    """`tiles` is [tile, letter & 31, position in its lane, lane]. Tile t holds the pieces from first_masks[t] on.

    A piece's mask is 127 in its lanes, and EMPTY in the others. `out` is [piece, target]. Only matches that end at
    every other position count, which saves a quarter of the work.
    """
    empty = splat_bytes(EMPTY)
    for tile in range(len(tiles)):
        origin = tile * 32 * TILE
        for target in range(len(offsets) - 1):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = best = other_best = empty
            for j in range(offsets[target], offsets[target + 1]):
                at, last = origin + (letters[np.uint64(j)] & 31) * TILE, rotate(s7)
                s7 = add_saturated(s6, load_bytes(tiles, at + 7 * BYTE_LANES))
                s6 = add_saturated(s5, load_bytes(tiles, at + 6 * BYTE_LANES))
                s5 = add_saturated(s4, load_bytes(tiles, at + 5 * BYTE_LANES))
                s4 = add_saturated(s3, load_bytes(tiles, at + 4 * BYTE_LANES))
                s3 = add_saturated(s2, load_bytes(tiles, at + 3 * BYTE_LANES))
                s2 = add_saturated(s1, load_bytes(tiles, at + 2 * BYTE_LANES))
                s1 = add_saturated(s0, load_bytes(tiles, at + BYTE_LANES))
                s0 = add_saturated(last, load_bytes(tiles, at))
                best, other_best = maximum(best, maximum(s1, s3)), maximum(other_best, maximum(s5, s7))
            best = maximum(best, other_best)
            for piece in range(first_masks[tile], first_masks[tile + 1]):
                out[piece, target] = largest(minimum(best, load_bytes(masks, piece * BYTE_LANES))) - EMPTY
