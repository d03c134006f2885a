"""Print columns of numbers and join columns into rows, without a Python object per cell."""

import math
from typing import Any

import numpy as np

from plmdb.kernels.simd import inline, kernel

NUMBER_WIDTH = 24
SMALLEST_PRINTED = 1e-300
_ZERO, _POINT, _MINUS, _PLUS, _E, _N, _A = b"0.-+ena"


@inline
def _digits(out: Any, end: int, value: int, at_least: int) -> int:
    """Write `value` so that it ends before `end`, and return where it starts."""
    rest, ten = np.uint64(value), np.uint64(10)
    while rest or at_least > 0:
        end -= 1
        out[end] = _ZERO + np.int64(rest % ten)
        rest //= ten
        at_least -= 1
    return end


@inline
def _fixed(out: Any, end: int, scaled: int, decimals: int) -> int:
    if not decimals:
        return _digits(out, end, scaled, 1)
    start = _digits(out, end, scaled, decimals + 1)
    for at in range(start, end - decimals):
        out[at - 1] = out[at]
    out[end - decimals - 1] = _POINT
    return start - 1


@kernel
def print_numbers(values: Any, decimals: int, scientific: bool, out: Any, starts: Any) -> None:
    """Print each value at the right end of its own NUMBER_WIDTH bytes of `out`."""
    scale = 10.0**decimals
    for i in range(len(values)):
        value, at = abs(values[i]), (i + 1) * NUMBER_WIDTH
        if not value < 1e15:
            at -= 3
            out[at], out[at + 1], out[at + 2] = _N, _A, _N
        elif not scientific:
            at = _fixed(out, at, int(np.rint(value * scale)), decimals)
        elif value < SMALLEST_PRINTED:
            at = _fixed(out, at, 0, 1)
        else:
            exponent = math.floor(math.log10(value))
            scaled = int(np.rint(value / math.pow(10.0, float(exponent)) * scale))
            if scaled >= 10 * scale:
                scaled, exponent = scaled // 10, exponent + 1
            at = _digits(out, at, abs(exponent), 2) - 2
            out[at], out[at + 1] = _E, _MINUS if exponent < 0 else _PLUS
            at = _fixed(out, at, scaled, decimals)
        if values[i] < 0:
            at -= 1
            out[at] = _MINUS
        starts[i] = at


@kernel
def place_cells(text: Any, starts: Any, stops: Any, separator: int, out: Any, cursors: Any) -> None:
    """Append cell i and the separator to row i, which continues at cursors[i]."""
    for i in range(len(starts)):
        at = np.uint64(cursors[i])
        for k in range(np.uint64(starts[i]), np.uint64(stops[i])):
            out[at] = text[k]
            at += np.uint64(1)
        out[at] = separator
        cursors[i] = at + np.uint64(1)
