"""Working arrays that grow with the input. Large ones live in nameless files, and so may exceed memory."""

import math
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from plmdb.batching import chunks

IN_MEMORY = 2**24  # bytes


class Spool:
    """An array that is appended to, and then used. It is written before it is mapped: a full disk would crash a map."""

    def __init__(self, dtype: DTypeLike, folder: Path | None, row_shape: tuple[int, ...] = ()) -> None:
        self._dtype, self._row_shape, self.rows = np.dtype(dtype), row_shape, 0
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(folder) if folder else None)  # noqa: SIM115

    def append(self, array: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(array, self._dtype).reshape(-1).view(np.uint8).data)
        self.rows += len(array)

    def finish(self) -> NDArray[Any]:
        shape = self.rows, *self._row_shape
        with self._file as file:
            file.seek(0)
            if math.prod(shape) * self._dtype.itemsize <= IN_MEMORY:
                return np.frombuffer(bytearray(file.read()), self._dtype).reshape(shape)
            return np.asarray(np.memmap(file, self._dtype, "r+", shape=shape))


def spooled(parts: Iterable[NDArray[Any]], dtype: DTypeLike, folder: Path | None, *row_shape: int) -> NDArray[Any]:
    spool = Spool(dtype, folder, row_shape)
    for part in parts:
        spool.append(part)
    return spool.finish()


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    if math.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY:
        return np.zeros(shape, dtype)
    return spooled(
        (np.zeros((len(rows), *shape[1:]), dtype) for rows in chunks(range(shape[0]), 512)), dtype, None, *shape[1:]
    )


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if sum(part.nbytes for part in parts) <= IN_MEMORY:
        return np.concatenate(parts)
    return spooled(parts, parts[0].dtype, None, *parts[0].shape[1:])


def sorted_records(parts: Iterable[list[Any]], types: list[str], folder: Path | None) -> Iterator[list[NDArray[Any]]]:
    """Sort columns by the first, then the second and so on, and give them back in pieces. None may be negative."""
    fields = np.dtype(
        [(str(i), np.dtype(dtype).newbyteorder(">")) for i, dtype in enumerate(types)]
    )  # compare as bytes
    records = spooled((np.rec.fromarrays(columns, dtype=fields) for columns in parts), fields, folder)
    records.view(f"S{fields.itemsize}").sort()
    for rows in chunks(range(len(records))):
        yield [records[str(i)][rows.start : rows.stop].astype(dtype) for i, dtype in enumerate(types)]


def scratch_table(name: str, columns: str, rows: Iterable[Sequence[Any]]) -> sqlite3.Connection:
    """A nameless SQLite database with one table, for text that must be joined or grouped."""
    connection = sqlite3.connect("", check_same_thread=False)
    connection.execute("PRAGMA journal_mode = OFF")
    connection.execute(f"CREATE TABLE {name} ({columns})")
    connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' for _ in columns.split(','))})", rows)
    return connection
