"""Compare int8 vectors: query vectors lie in the lanes, and target vectors stream past them.

A protein has several vectors, each with a scale. Two proteins score their best pair.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.products import ROWS, aligned_zeros, copy_operand, product_excess, product_operand_rows
from plmdb.kernels.simd import (
    LANES,
    greater_lanes,
    helper,
    inline,
    kernel,
    largest,
    load,
    load_one,
    lowest_bit,
    maximum,
    prefetch,
    splat,
    store,
    to_floats,
)

_CHUNK = 128  # target vectors that are unpacked at a time
LOWEST = np.float32(-3e38)


class Lanes(NamedTuple):
    """Query vectors laid out for the kernels, with the memory that they work in."""

    words: Any  # [tile, word, lane]
    excess: Any
    scales: Any
    target_words: Any
    products: Any
    best: Any


def lay_out(vectors: NDArray[np.int8], scales: NDArray[np.float32]) -> Lanes:
    count, width = vectors.shape
    tiles = -(-count // LANES)
    rows = np.minimum(np.arange(tiles * LANES), count - 1)  # spare lanes repeat the last vector
    words = aligned_zeros((tiles, width // 4, LANES), np.int32)
    words[:] = vectors[rows].view(np.int32).reshape(tiles, LANES, -1).transpose(0, 2, 1)
    return Lanes(
        words=words,
        excess=product_excess(vectors[rows].sum(axis=1, dtype=np.int32)),
        scales=scales[rows],
        target_words=aligned_zeros((_CHUNK + ROWS) * width // 4 + LANES, np.int32),
        products=aligned_zeros((_CHUNK + ROWS) * LANES, np.int32),
        best=aligned_zeros(tiles * LANES, np.float32),
    )


@helper
def _multiply(lanes: Lanes, tile: int, count: int, vectors: Any, start: int) -> None:
    """Also fetches the vectors after these `count`, which begin at `start`."""
    words = lanes.words.shape[1]
    for row in range(0, count, ROWS):
        for line in range(0, ROWS * words * 4 * (tile == 0), 64):
            prefetch(vectors, (start + count + row) * words * 4 + line)
        product_operand_rows(
            lanes.products,
            row * LANES,
            lanes.words,
            tile * words * LANES,
            lanes.target_words,
            row * words,
            words,
            1,
            words,
            0,
        )


@inline
def _scores(lanes: Lanes, tile: int, row: int, scales: Any, vector: int) -> Any:
    product = load(lanes.products, row * LANES) - load(lanes.excess, tile * LANES)
    return to_floats(product) * (load(lanes.scales, tile * LANES) * load_one(scales, vector))


@inline
def _replace_worst(scores: Any, targets: Any, score: float, target: int) -> None:
    """In a heap whose top is the lowest score and, among equal ones, the latest target."""
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        if child + 1 < len(scores):
            left, right = scores[child], scores[child + 1]
            child += 1 * ((right < left) | ((right == left) & (targets[child + 1] > targets[child])))
        if scores[child] >= score:
            break
        scores[at], targets[at] = scores[child], targets[child]
        at = child
    scores[at], targets[at] = score, target


@inline
def _offer(
    best: Any, bits: int, origin: int, heap_of: Any, floors: Any, scores: Any, targets: Any, target: int
) -> None:
    """`bits` marks the lanes from `origin` on that beat their floor."""
    while bits:
        first = stop = origin + lowest_bit(bits)
        heap, score = heap_of[first], best[first]
        while first > origin and heap_of[first - 1] == heap:
            first -= 1
        while stop < origin + LANES and heap_of[stop] == heap:
            score, stop = max(score, best[stop]), stop + 1
        _replace_worst(scores[heap], targets[heap], score, target)
        for lane in range(first, stop):
            floors[lane] = scores[heap, 0]
        bits &= -1 << (stop - origin)


@kernel
def scan(
    lanes: Lanes, heap_of: Any, vectors: Any, scales: Any, offsets: Any, floors: Any, scores: Any, targets: Any
) -> None:
    """Keep the best targets for each heap; a heap serves neighbouring lanes of one tile.

    Target i has the vectors offsets[i] to offsets[i + 1]. `floors` and `scores` start at LOWEST.
    """
    first_target = 0
    for start in range(offsets[0], offsets[-1], _CHUNK):
        count = min(_CHUNK, offsets[-1] - start)
        copy_operand(vectors, start, count, lanes.target_words)
        target = first_target
        for tile in range(len(lanes.words)):
            _multiply(lanes, tile, count, vectors, start)
            target, best = first_target, load(lanes.best, tile * LANES)
            for row in range(count):
                scores_of_row = _scores(lanes, tile, row, scales, start + row)
                best = scores_of_row if start + row == offsets[target] else maximum(best, scores_of_row)
                if start + row + 1 == offsets[target + 1]:
                    bits = greater_lanes(best, load(floors, tile * LANES))
                    if bits:
                        store(lanes.best, tile * LANES, best)
                        _offer(lanes.best, bits, tile * LANES, heap_of, floors, scores, targets, target)
                    target += 1
            store(lanes.best, tile * LANES, best)
        first_target = target


@kernel
def compare(lanes: Lanes, vectors: Any, scales: Any, starts: Any, stops: Any, out: Any) -> None:
    """For one query and each target, the scores of their first vectors and of their best pair."""
    for k in range(len(starts)):
        best = splat(LOWEST)
        for start in range(starts[k], stops[k], _CHUNK):
            count = min(_CHUNK, stops[k] - start)
            copy_operand(vectors, start, count, lanes.target_words)
            for tile in range(len(lanes.words)):
                _multiply(lanes, tile, count, vectors, start)
                if tile == 0 and start == starts[k]:
                    store(lanes.best, 0, _scores(lanes, 0, 0, scales, start))
                for row in range(count):
                    best = maximum(best, _scores(lanes, tile, row, scales, start + row))
        out[k, 0], out[k, 1] = lanes.best[0], largest(best)
