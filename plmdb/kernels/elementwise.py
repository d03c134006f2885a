"""Rounding, exponentials and GELU on whole vectors."""

import math
from typing import Any

from plmdb.kernels.simd import inline, maximum, minimum, multiply_add, reinterpret

LOG2_E = math.log2(math.e)
# Adding this to a small float leaves the nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000


@inline
def scaled_to_ints(x: Any, scale: Any) -> Any:
    """x * scale, rounded; the product must lie within +-2**22."""
    return reinterpret(multiply_add(x, scale, _ROUNDER)) - _ROUNDER_BITS


@inline
def absolute(x: Any) -> Any:
    return reinterpret(reinterpret(x) & 0x7FFFFFFF)


@inline
def exp2(x: Any) -> Any:
    """2**x for x below 127, with a relative error of 1e-4."""
    x = maximum(x, -100.0)
    rounded = x + _ROUNDER
    rest = x - (rounded - _ROUNDER)
    power = multiply_add(rest, 0.0551717, 0.2426111)
    power = multiply_add(power, rest, 0.6932610)
    power = multiply_add(power, rest, 0.9999281)
    return reinterpret(reinterpret(power) + (reinterpret(rounded) << 23))


@inline
def gelu(x: Any) -> Any:
    """x times the normal distribution function, as the sigmoid of an odd polynomial."""
    bounded = minimum(maximum(x, -7.0), 7.0)
    square = bounded * bounded
    slope = multiply_add(square, 0.0007030 * LOG2_E, -0.0740113 * LOG2_E)
    slope = multiply_add(slope, square, -1.5950158 * LOG2_E)
    return x / (exp2(slope * bounded) + 1.0)
