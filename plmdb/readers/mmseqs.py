"""MMseqs2's databases: entries by key, in a data file with a text index."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import zstandard
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.storage.digests import file_digest, fingerprint
from plmdb.storage.scratch import Spool, sorted_records

PROTEINS, ALIGNMENT, CLUSTERING, PREFILTER, GENERIC = 0, 5, 6, 7, 12
_COMPRESSED, _PADDED = 0x80000000, 0x80000
_PADDED_LETTERS = bytes(b"ACDEFGHIKLMNPQRSTVWYX"[min(code & 31, 20)] for code in range(256))


def is_mmseqs(path: StrPath) -> bool:
    return os.path.isfile(f"{path}.dbtype") and os.path.isfile(f"{path}.index")


def _parts(path: StrPath) -> list[Path]:
    """Where X.0 exists, MMseqs2 ignores X."""
    return list(itertools.takewhile(Path.exists, (Path(f"{path}.{i}") for i in itertools.count()))) or [Path(path)]


def _read_index(path: str) -> list[NDArray[np.int64]]:
    """Keys, offsets and lengths, by rising key."""

    def parts(file: BinaryIO) -> Iterator[list[NDArray[np.int64]]]:
        while lines := file.readlines(2**20):
            numbers = np.array(b"".join(lines).split(), np.int64).reshape(len(lines), 3)
            if (numbers < 0).any() or not lines[-1].endswith(b"\n"):
                raise ValueError
            yield list(numbers.T)

    spools, last = [Spool(np.int64, None) for _ in range(3)], -1
    try:
        with open(path, "rb") as file:
            for columns in sorted_records(parts(file), ["i8"] * 3, None):
                if not np.diff(columns[0], prepend=last).all():
                    raise ValueError
                last = columns[0][-1]
                for spool, column in zip(spools, columns, strict=True):
                    spool.append(column)
    except (ValueError, OverflowError) as error:
        raise PlmdbError(f"{path}: not a whole MMseqs2 index; make the database again") from error
    return [spool.finish() for spool in spools]


class MmseqsDatabase:
    def __init__(self, path: StrPath) -> None:
        self.path = path
        self._flags = int.from_bytes(Path(f"{path}.dbtype").read_bytes(), "little")
        self.kind = self._flags & 0xFFFF
        self.keys, self._offsets, self._lengths = _read_index(f"{path}.index")
        self._data = [np.memmap(part, np.uint8, "r") for part in _parts(path) if part.stat().st_size]
        self._ends = np.cumsum([len(part) for part in self._data], dtype=np.int64)

    def digest(self) -> str:
        return fingerprint([file_digest(part) for part in (Path(f"{self.path}.index"), *_parts(self.path))])

    def _bytes(self, offset: int, count: int) -> bytes:
        part = int(self._ends.searchsorted(offset, "right"))
        if count > 0 and (part == len(self._data) or offset + count > self._ends[part]):
            raise PlmdbError(f"{self.path}: is shorter than its index says; make the database again")
        return (
            self._data[part][offset - self._ends[part] + len(self._data[part]) :][:count].tobytes()
            if count > 0
            else b""
        )

    def get(self, key: int, trailer: int = 1) -> bytes | None:
        """The entry, less its last `trailer` bytes: 1 for a result's NUL, 2 for a sequence's newline too."""
        place = int(self.keys.searchsorted(key))
        if place == len(self.keys) or self.keys[place] != key:
            return None
        offset, length = int(self._offsets[place]), int(self._lengths[place])
        if not self._flags & _COMPRESSED:
            entry = self._bytes(offset, length - trailer)
            return entry.translate(_PADDED_LETTERS) if self._flags & _PADDED and self.kind == PROTEINS else entry
        packed = self._bytes(offset + 4, int.from_bytes(self._bytes(offset, 4), "little") + 1)
        try:
            entry = packed[:-1] if packed[-1] else zstandard.ZstdDecompressor().stream_reader(packed[:-1]).read(length)
        except (zstandard.ZstdError, MemoryError) as error:
            raise PlmdbError(f"{self.path}: entry {key} is damaged; make the database again") from error
        return entry[: max(length - trailer, 0)]


def read_sequences(path: StrPath) -> Iterator[tuple[int, bytes, bytes]]:
    """Key, header and residues as stored, by rising key."""
    sequences = MmseqsDatabase(path)
    if sequences.kind != PROTEINS or not is_mmseqs(f"{path}_h"):
        raise PlmdbError(
            f"{path}: not an MMseqs2 protein sequence database with headers; make one with mmseqs createdb"
        )
    headers = MmseqsDatabase(f"{path}_h")
    for key in map(int, sequences.keys):
        header = (headers.get(key, 2) or b"").strip()
        if not header or key >= 2**32:
            raise PlmdbError(f"{path}_h: has no header for the key {key}; make the database again")
        yield key, header.replace(b"\n", b" "), (sequences.get(key, 2) or b"").rstrip(b"\r")
