"""Rotary self-attention for one protein in int16, with one query token in each lane."""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.elementwise import LOG2_E, absolute, exp2, scaled_to_ints
from plmdb.kernels.products import ROWS, aligned_zeros, prefetch_vector, product_int16
from plmdb.kernels.simd import (
    LANES,
    first_lanes,
    helper,
    largest,
    load,
    load_one,
    maximum,
    multiply_add,
    splat,
    square_root,
    store,
    to_floats,
)

# A run of weighted values must sum within int32: 2**15 * 2**9 * 2**7.
_WEIGHT_BITS = 14.99
_VALUE_LIMIT = 511.0
_KEY_RUN = 128
_NORM_LIMIT = 32700.0


class AttentionScratch(NamedTuple):
    queries: Any
    keys: Any
    query_scales: Any
    key_scales: Any
    values: Any
    value_scales: Any
    logits: Any
    weights: Any
    sums: Any
    block: Any


def attention_scratch(longest: int, head_size: int) -> AttentionScratch:
    padded = longest + 2 * LANES - longest % LANES
    return AttentionScratch(
        queries=aligned_zeros(padded * head_size // 2, np.int32),
        keys=aligned_zeros(padded * head_size // 2, np.int32),
        query_scales=aligned_zeros(padded, np.float32),
        key_scales=aligned_zeros(padded, np.float32),
        values=aligned_zeros((head_size, padded), np.int16),
        value_scales=aligned_zeros(head_size, np.float32),
        logits=aligned_zeros(padded * LANES, np.float32),
        weights=aligned_zeros(_KEY_RUN // 2 * LANES, np.int32),
        sums=aligned_zeros(head_size * LANES, np.float32),
        block=aligned_zeros(ROWS * LANES, np.int32),
    )


@helper
def _pack_rotated(qkv: Any, at: int, length: int, cos: Any, sin: Any, words: Any, scales: Any) -> None:
    """Apply the rotary embedding, scale each token to a fixed norm and pair up its features."""
    pitch = qkv.shape[1]
    half, positions = cos.shape
    for token in range(0, length, LANES):
        squares = splat(1e-20)
        for feature in range(2 * half):
            x = load(qkv, at + feature * pitch + token)
            squares = multiply_add(x, x, squares)
        norm = square_root(squares)
        store(scales, token, norm / _NORM_LIMIT)
        scale = _NORM_LIMIT / norm
        for feature in range(half):
            a = load(qkv, at + feature * pitch + token)
            b = load(qkv, at + (feature + half) * pitch + token)
            c, s = load(cos, feature * positions + token), load(sin, feature * positions + token)
            low, high = scaled_to_ints(a * c - b * s, scale), scaled_to_ints(b * c + a * s, scale)
            store(words, token * half + feature * LANES, low & 0xFFFF | high << 16)


@helper
def _pack_values(qkv: Any, at: int, length: int, values: Any, scales: Any) -> None:
    for feature in range(len(values)):
        row = at + feature * qkv.shape[1]
        peaks = splat(1e-20)
        for token in range(0, length, LANES):
            peaks = maximum(peaks, first_lanes(absolute(load(qkv, row + token)), length - token))
        peak = largest(peaks)
        scales[feature] = peak / _VALUE_LIMIT
        for token in range(0, length, LANES):
            packed = scaled_to_ints(load(qkv, row + token), _VALUE_LIMIT / peak)
            store(values, feature * values.shape[1] + token, packed)


@helper
def _score_keys(token: int, length: int, half: int, scratch: AttentionScratch) -> Any:
    """Fill `logits` for the tile of queries at `token`, short of their scale. Returns the peaks."""
    peak = splat(-3e38)
    for key in range(0, length, ROWS):
        key_at = key // LANES * LANES * half + key % LANES
        product_int16(scratch.block, 0, scratch.queries, token * half, scratch.keys, key_at, 1, LANES, half, 0)
        for r in range(min(ROWS, length - key)):
            logit = to_floats(load(scratch.block, r * LANES)) * load_one(scratch.key_scales, key + r)
            store(scratch.logits, (key + r) * LANES, logit)
            peak = maximum(peak, logit)
    return peak


@helper
def _mix_values(length: int, scale: Any, peak: Any, scratch: AttentionScratch) -> Any:
    """Fill `sums` with the values weighted by exp(logit). Returns the sum of the weights."""
    head_size, pitch = scratch.values.shape
    for feature in range(head_size):
        store(scratch.sums, feature * LANES, splat(0.0))
    store(scratch.logits, length * LANES, splat(-3e38))  # the partner of an odd last key
    total = splat(0)
    for start in range(0, length, _KEY_RUN):
        pairs = (min(_KEY_RUN, length - start) + 1) // 2
        for pair in range(pairs):
            at = (start + 2 * pair) * LANES
            even = exp2(multiply_add(load(scratch.logits, at) - peak, scale, _WEIGHT_BITS))
            odd = exp2(multiply_add(load(scratch.logits, at + LANES) - peak, scale, _WEIGHT_BITS))
            low, high = scaled_to_ints(even, 1.0), scaled_to_ints(odd, 1.0)
            total = total + low + high
            store(scratch.weights, pair * LANES, low | high << 16)
        for feature in range(0, head_size, ROWS):
            row_at = feature * pitch + start
            product_int16(scratch.block, 0, scratch.weights, 0, scratch.values, row_at, pitch, 2, pairs, 0)
            for r in range(ROWS):
                at = (feature + r) * LANES
                store(scratch.sums, at, load(scratch.sums, at) + to_floats(load(scratch.block, r * LANES)))
    return to_floats(total)


@helper
def attend(qkv: Any, bounds: Any, cos: Any, sin: Any, scratch: AttentionScratch, out: Any) -> None:
    """Attention from `qkv` [3 * feature, token] into `out`, for the proteins between `bounds`.

    A protein's last tile spills into the next protein, which then overwrites the spill.
    """
    width, pitch = out.shape
    half = len(cos)
    softmax_scale = LOG2_E / np.sqrt(2 * half)
    for head in range(0, width, 2 * half):
        for protein in range(len(bounds) - 1):
            length = bounds[protein + 1] - bounds[protein]
            at = head * pitch + bounds[protein]
            _pack_rotated(qkv, at, length, cos, sin, scratch.queries, scratch.query_scales)
            _pack_rotated(qkv, at + width * pitch, length, cos, sin, scratch.keys, scratch.key_scales)
            _pack_values(qkv, at + 2 * width * pitch, length, scratch.values, scratch.value_scales)
            for token in range(0, length, LANES):
                for row in range(2 * half):
                    prefetch_vector(out, at + row * pitch + token)
                    prefetch_vector(qkv, at + (2 * half + row) * pitch + token)
                peak = _score_keys(token, length, half, scratch)
                for row in range(2 * half):
                    prefetch_vector(qkv, at + (width + 2 * half + row) * pitch + token)
                    prefetch_vector(qkv, at + (2 * width + 2 * half + row) * pitch + token)
                scale = load(scratch.query_scales, token) * softmax_scale
                share = 1.0 / _mix_values(length, scale, peak, scratch)
                for feature in range(2 * half):
                    mixed = load(scratch.sums, feature * LANES) * share * scratch.value_scales[feature]
                    store(out, at + feature * pitch + token, mixed)
