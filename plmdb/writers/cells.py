"""Columns of text, and the tab-separated rows that they make."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.text import NUMBER_WIDTH, place_cells, print_numbers
from plmdb.storage.checked import frozen, readable


class Cells(NamedTuple):
    text: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]


def number_cells(values: NDArray[Any], decimals: int = 0, scientific: bool = False) -> Cells:
    text, starts = np.empty(len(values) * NUMBER_WIDTH, np.uint8), np.empty(len(values), np.int64)
    print_numbers(np.array(values, np.float64), decimals, scientific, text, starts)
    return Cells(text, starts, np.arange(1, len(values) + 1) * NUMBER_WIDTH)


def stored_cells(text: NDArray[np.uint8], offsets: NDArray[np.int64], rows: NDArray[Any]) -> Cells:
    starts, stops = offsets[rows], offsets[rows + 1]
    return Cells(readable(starts, stops, text)[0], starts, stops)


def text_cells(strings: Iterable[bytes]) -> Cells:
    """A tab inside a cell would shift the columns after it, so it becomes a space."""
    strings = list(strings)
    offsets = np.cumsum([0, *map(len, strings)])
    return Cells(np.frombuffer(b"".join(strings).replace(b"\t", b" "), np.uint8), offsets[:-1], offsets[1:])


def join_cells(columns: Sequence[Cells]) -> bytes:
    widths = np.sum([cells.stops - cells.starts + 1 for cells in columns], axis=0)
    out, cursors = np.empty(widths.sum(), np.uint8), widths.cumsum() - widths
    for i, (text, starts, stops) in enumerate(columns, 1):
        place_cells(frozen(text), starts, stops, ord("\n" if i == len(columns) else "\t"), out, cursors)
    return out.tobytes()
