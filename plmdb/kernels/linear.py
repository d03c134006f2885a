"""A transformer's linear layers in int8, with one token in each lane.

Activations are tiles of [feature, LANES]. Normalising, rotating and scaling a token then
need no work across lanes, and a token's result cannot depend on its neighbours in the batch.
"""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.elementwise import absolute, gelu, scaled_to_ints
from plmdb.kernels.products import (
    ROWS,
    SIGNED_LIMIT,
    aligned_zeros,
    operand_byte,
    prefetch_vector,
    product_excess,
    product_operand_columns,
)
from plmdb.kernels.simd import LANES, helper, load, maximum, multiply_add, splat, square_root, store, to_floats

GROUP = 128  # tokens that share one pass over the weights
SET, ADD, GELU = range(3)
_MAX_ROTATION = 128


class Linear(NamedTuple):
    weights: Any  # [row block, word, ROWS], four int8 values a word
    terms: Any  # [row, 3]: scale, bias, and `product_excess`
    gain: Any  # of the LayerNorm before it; empty if there is none


class LinearScratch(NamedTuple):
    tile: Any
    words: Any
    scales: Any
    block: Any


def linear_scratch(widest: int) -> LinearScratch:
    return LinearScratch(
        tile=aligned_zeros(widest * LANES, np.float32),
        words=aligned_zeros(widest // 4 * GROUP, np.int32),
        scales=aligned_zeros(GROUP, np.float32),
        block=aligned_zeros(ROWS * LANES, np.int32),
    )


def pack_linear(weight: Any, bias: Any, norm: tuple[Any, Any] | None) -> Linear:
    """Rotate and quantise `weight` [row, feature]; `norm` is the preceding gain and shift."""
    rows, width = weight.shape
    gain = np.zeros(0, np.float32)
    if norm is not None:
        gain, bias = norm[0], bias + (weight * norm[1]).sum(axis=1)
    hadamard: Any = np.ones((1, 1))
    while len(hadamard) < min(width & -width, _MAX_ROTATION):
        hadamard = np.kron([[1, 1], [1, -1]], hadamard)
    # In float64 the sums are all but exact, so the rounding below does not depend on the BLAS.
    rotated = (weight.reshape(-1, len(hadamard)) @ (hadamard / len(hadamard))).reshape(rows, width)
    scale = np.maximum(np.abs(rotated).max(axis=1), 1e-30) / SIGNED_LIMIT
    values = np.rint(rotated / scale[:, None]).astype(np.int8)
    terms = np.stack([scale, bias, product_excess(values.sum(axis=1))], axis=1, dtype=np.float32)
    words = values.view(np.int32).reshape(rows // ROWS, ROWS, width // 4)
    return Linear(np.ascontiguousarray(words.transpose(0, 2, 1)), terms, gain)


@helper
def _normalise(values: Any, at: int, pitch: int, width: int, gain: Any, epsilon: float, out: Any) -> None:
    total = splat(0.0)
    for feature in range(width):
        total = total + load(values, at + feature * pitch)
    mean = total / width
    squares = splat(0.0)
    for feature in range(width):
        centred = load(values, at + feature * pitch) - mean
        squares = multiply_add(centred, centred, squares)
    scale = 1.0 / square_root(squares / width + epsilon)
    for feature in range(width):
        centred = load(values, at + feature * pitch) - mean
        store(out, feature * LANES, centred * scale * gain[feature])


@helper
def _rotate(tile: Any, width: int) -> Any:
    """Walsh-Hadamard transform of blocks of features, in place. Returns each token's peak.

    It spreads the few huge features over their block, so that 8 bits serve the rest too.
    """
    block = min(width & -width, _MAX_ROTATION) * LANES
    peak = splat(1e-20)
    for start in range(0, width * LANES, block):
        half = LANES
        while half < block:
            for pair in range(start, start + block, 2 * half):
                for at in range(pair, pair + half, LANES):
                    a, b = load(tile, at), load(tile, at + half)
                    store(tile, at, a + b)
                    store(tile, at + half, a - b)
            half *= 2
        for at in range(start, start + block, LANES):
            peak = maximum(peak, absolute(load(tile, at)))
    return peak


@helper
def _to_byte(tile: Any, at: int, scale: Any) -> Any:
    return operand_byte(scaled_to_ints(load(tile, at), scale))


@helper
def _quantise(values: Any, first: int, count: int, gain: Any, epsilon: float, scratch: LinearScratch) -> None:
    width, pitch = values.shape
    tile = scratch.tile
    for token in range(0, count, LANES):
        if len(gain):
            _normalise(values, first + token, pitch, width, gain, epsilon, tile)
        else:
            for feature in range(width):
                store(tile, feature * LANES, load(values, feature * pitch + first + token))
        peak = _rotate(tile, width)
        store(scratch.scales, token, peak / 127.0)
        scale = 127.0 / peak
        for word in range(width // 4):
            at = 4 * word * LANES
            low = _to_byte(tile, at, scale) | _to_byte(tile, at + LANES, scale) << 8
            high = _to_byte(tile, at + 2 * LANES, scale) | _to_byte(tile, at + 3 * LANES, scale) << 8
            store(scratch.words, token * width // 4 + word * LANES, low | high << 16)


@helper
def apply_linear(
    layer: Linear,
    values: Any,
    first: int,
    count: int,
    out: Any,
    out_first: int,
    finish: int,
    epsilon: float,
    scratch: LinearScratch,
) -> None:
    """Map `count` tokens, at most GROUP, of `values` to `out`; both are [feature, token]."""
    weights, terms, gain = layer
    _quantise(values, first, count, gain, epsilon, scratch)
    blocks, steps, _ = weights.shape
    for row_block in range(blocks):
        row_at = row_block * steps * ROWS
        for token in range(0, count, LANES):
            ahead = steps * ROWS + token * steps * ROWS // GROUP
            for row in range(row_block * ROWS, (row_block + 1) * ROWS):
                prefetch_vector(out, row * out.shape[1] + out_first + token)
            product_operand_columns(
                scratch.block, 0, scratch.words, token * steps, weights, row_at, 1, ROWS, steps, ahead
            )
            scale = load(scratch.scales, token)
            for r in range(ROWS):
                row = row_block * ROWS + r
                product = to_floats(load(scratch.block, r * LANES)) - terms[row, 2]
                value = multiply_add(product, scale * terms[row, 0], terms[row, 1])
                at = row * out.shape[1] + out_first + token
                if finish == ADD:
                    value = value + load(out, at)
                elif finish == GELU:
                    value = gelu(value)
                store(out, at, value)
