"""Large mapped arrays whose blocks are checked when they are first read, so that opening them costs nothing."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 2**16  # bytes


def spans(starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
    """The ranges that begin at `starts`, joined."""
    lengths = np.asarray(lengths, np.int64)
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


class CheckedArray:
    """Stands in for an array. Indexing checks the rows that are read; any other use checks all of them."""

    def __init__(self, array: NDArray[Any], check: Callable[[int], None]) -> None:
        self._array, self._check = array, check
        self.shape, self.dtype, self.nbytes = array.shape, array.dtype, array.nbytes
        self._row_bytes = array.nbytes // len(array)
        self._is_checked = np.zeros(-(-array.nbytes // BLOCK), bool)
        self._has_unchecked_blocks = True

    def __len__(self) -> int:
        return len(self._array)

    def check_again(self) -> None:
        self._is_checked[:], self._has_unchecked_blocks = False, True

    def _check_blocks(self, blocks: NDArray[Any]) -> None:
        for block in blocks.tolist():
            if not self._is_checked[block]:
                self._check(block)
                self._is_checked[block] = True
        if len(blocks):
            self._has_unchecked_blocks = not self._is_checked.all()

    def _check_run(self, start: int, stop: int) -> None:
        first, end = start * self._row_bytes // BLOCK, -(-stop * self._row_bytes // BLOCK)
        if not self._is_checked[first:end].all():
            self._check_blocks(np.flatnonzero(~self._is_checked[first:end]) + first)

    def checked(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray[Any]:
        """The whole array, of which these runs of rows may be read."""
        if not self._has_unchecked_blocks:
            return self._array
        firsts = starts * self._row_bytes // BLOCK
        counts = -(-stops * self._row_bytes // BLOCK) - firsts
        blocks = firsts if (counts == 1).all() else spans(firsts, counts)
        self._check_blocks(blocks[~self._is_checked[blocks]])
        return self._array

    def __getitem__(self, key: Any) -> Any:
        value, rows = self._array[key], key[0] if isinstance(key, tuple) else key
        if isinstance(rows, int | np.integer):
            row = int(rows) % len(self)
            self._check_run(row, row + 1)
        elif isinstance(rows, slice) and rows.step is None:
            self._check_run(*rows.indices(len(self))[:2])
        elif (rows := np.asarray(rows)).dtype.kind in "iu":
            rows = rows.ravel().astype(np.int64) % len(self)
            self.checked(rows, rows + 1)
        else:
            self._check_run(0, len(self))
        return value

    def searchsorted(self, values: Any, side: Any = "left") -> Any:
        places = unchecked(self).searchsorted(values, side)
        self.checked(np.ravel(places - 1).clip(0), np.ravel(places + 1).clip(max=len(self)))
        return places

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=copy)

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)


def readable(starts: NDArray[Any], stops: NDArray[Any], *arrays: Any) -> list[NDArray[Any]]:
    """The whole arrays, for a kernel that will read these runs of their rows. Kernels check no bounds themselves."""
    if len(starts) and (starts.min() < 0 or stops.max() > min(map(len, arrays)) or (stops < starts).any()):
        raise ValueError("rows lie outside their array")
    return [frozen(array.checked(starts, stops) if isinstance(array, CheckedArray) else array) for array in arrays]


def unchecked(array: Any) -> NDArray[Any]:
    """For a binary search, which damage cannot mislead if the two values around its answer are then checked."""
    return array._array if isinstance(array, CheckedArray) else array


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view: Numba would compile a kernel once for mapped arrays and once for others."""
    if not array.flags.writeable and array.flags.c_contiguous:
        return array
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
