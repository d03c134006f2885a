"""The integer matrix product at the heart of embedding, scanning and aligning.

x86 multiplies unsigned bytes by signed ones, so one side of a product is stored with an offset. Callers prepare
that side with `copy_operand` or `operand_byte`, and subtract `product_excess`. Only this file knows the offset.
"""

import ctypes
import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from plmdb.kernels.simd import LANES, dot2, dot4, helper, inline, load, load_one, prefetch, splat, store

ROWS = 8
SIGNED_LIMIT = 63  # keeps dot4 exact without VNNI, so every CPU gives the same bits
_UNSIGNED_ZERO = 128
_CACHE_LINE = 64
_SIGN_BITS = 0x80808080


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


@inline
def prefetch_vector(array: Any, offset: int) -> None:
    for line in range(0, LANES, _CACHE_LINE // 4):
        prefetch(array, offset + line)


@register_jitable(forceinline=True)
def product_excess(total: Any) -> Any:
    """By how much a product exceeds the true one, if the values of its plain int8 side add up to `total`."""
    return _UNSIGNED_ZERO * total


@inline
def operand_byte(values: Any) -> Any:
    """Lanes of int8 values as an operand's bytes."""
    return values + _UNSIGNED_ZERO


@helper
def copy_operand(values: Any, first: int, count: int, out: Any) -> None:
    """Copy `count` rows of int8 `values` to the words of `out`, as an operand."""
    start, size = first * values.shape[1], count * values.shape[1]
    whole = size - size % (4 * LANES)
    for at in range(0, whole, 4 * LANES):
        store(out, at // 4, load(values, start + at) ^ _SIGN_BITS)
    for at in range(whole, size, 4):  # a whole vector would read past the end of a mapped file
        store(out, at // 4, load_one(values, start + at) ^ _SIGN_BITS)


def _block_product(dot: Any) -> Any:
    @inline
    def product(
        out: Any,
        out_at: int,
        columns: Any,
        at: int,
        rows: Any,
        row_at: int,
        pitch: int,
        step: int,
        steps: int,
        ahead: int,
    ) -> None:
        """Write ROWS vectors to `out`: ROWS rows times LANES columns, `steps` words deep.

        `columns` holds one vector per step. A row's next word is `step` elements on,
        and the next row is `pitch` elements on. What lies `ahead` of the rows is prefetched.
        """
        c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = splat(0)
        for k in range(steps):
            lanes = load(columns, at + k * LANES)
            word = row_at + k * step
            prefetch(rows, word + ahead)
            c0 = dot(c0, lanes, load_one(rows, word))
            c1 = dot(c1, lanes, load_one(rows, word + pitch))
            c2 = dot(c2, lanes, load_one(rows, word + 2 * pitch))
            c3 = dot(c3, lanes, load_one(rows, word + 3 * pitch))
            c4 = dot(c4, lanes, load_one(rows, word + 4 * pitch))
            c5 = dot(c5, lanes, load_one(rows, word + 5 * pitch))
            c6 = dot(c6, lanes, load_one(rows, word + 6 * pitch))
            c7 = dot(c7, lanes, load_one(rows, word + 7 * pitch))
        store(out, out_at, c0)
        store(out, out_at + LANES, c1)
        store(out, out_at + 2 * LANES, c2)
        store(out, out_at + 3 * LANES, c3)
        store(out, out_at + 4 * LANES, c4)
        store(out, out_at + 5 * LANES, c5)
        store(out, out_at + 6 * LANES, c6)
        store(out, out_at + 7 * LANES, c7)

    return product


@inline
def _dot4_swapped(total: Any, signed: Any, unsigned: Any) -> Any:
    return dot4(total, unsigned, signed)


product_int16 = _block_product(dot2)
product_operand_columns = _block_product(dot4)
product_operand_rows = _block_product(_dot4_swapped)


@inline
def product_with_row(words: Any, at: int, values: Any, row: int) -> Any:
    """One row of int8 `values` times the LANES columns of `words`, [word, column], that begin at `at`."""
    total = splat(0)
    for word in range(len(words)):
        operand = load_one(values, row * values.shape[1] + 4 * word) ^ _SIGN_BITS
        total = dot4(total, operand, load(words, word * words.shape[1] + at))
    return total
