"""One pre-norm transformer layer over a packed batch of proteins."""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.attention import AttentionScratch, attend, attention_scratch
from plmdb.kernels.linear import ADD, GELU, GROUP, SET, Linear, LinearScratch, apply_linear, linear_scratch
from plmdb.kernels.products import aligned_zeros
from plmdb.kernels.simd import LANES, kernel


class Layer(NamedTuple):
    qkv: Linear
    output: Linear
    up: Linear
    down: Linear


class Workspace(NamedTuple):
    """One thread's memory. Activations are [feature, token]."""

    hidden: Any
    qkv: Any
    attended: Any
    inner: Any
    linear: LinearScratch
    attention: AttentionScratch


def workspace(tokens: int, width: int, inner_width: int, head_size: int) -> Workspace:
    pitch = tokens + LANES  # room for the last tile, and not a power of two, which caches dislike
    return Workspace(
        hidden=aligned_zeros((width, pitch), np.float32),
        qkv=aligned_zeros((3 * width, pitch), np.float32),
        attended=aligned_zeros((width, pitch), np.float32),
        inner=aligned_zeros((inner_width, GROUP), np.float32),
        linear=linear_scratch(max(width, inner_width)),
        attention=attention_scratch(tokens, head_size),
    )


@kernel
def run_layer(layer: Layer, bounds: Any, cos: Any, sin: Any, epsilon: float, space: Workspace) -> None:
    """Advance `space.hidden` by one layer; protein i is tokens bounds[i] to bounds[i + 1]."""
    hidden, qkv, attended, inner, scratch, _ = space
    tokens = bounds[-1]
    # As plain integers, not literals, these share one compiled copy of `apply_linear`.
    zero, plain, add, gelu = np.int64(0), np.int64(SET), np.int64(ADD), np.int64(GELU)
    for first in range(0, tokens, GROUP):
        count = min(GROUP, tokens - first)
        apply_linear(layer.qkv, hidden, first, count, qkv, first, plain, epsilon, scratch)
    attend(qkv, bounds, cos, sin, space.attention, attended)
    for first in range(0, tokens, GROUP):
        count = min(GROUP, tokens - first)
        apply_linear(layer.output, attended, first, count, hidden, first, add, epsilon, scratch)
        apply_linear(layer.up, hidden, first, count, inner, zero, gelu, epsilon, scratch)
        apply_linear(layer.down, inner, zero, count, hidden, first, add, epsilon, scratch)
