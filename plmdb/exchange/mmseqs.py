"""MMseqs2's databases: entries by key, in a data file with a text index."""

import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import zstandard

from plmdb.db.layer import StrPath, file_digest, fingerprint
from plmdb.errors import PlmdbError
from plmdb.exchange.streams import replacing

PROTEINS, ALIGNMENT, CLUSTERING, PREFILTER, GENERIC = 0, 5, 6, 7, 12
_COMPRESSED, _PADDED = 0x80000000, 0x80000
_PADDED_LETTERS = bytes(b"ACDEFGHIKLMNPQRSTVWYX"[min(code & 31, 20)] for code in range(256))


def is_mmseqs(path: StrPath) -> bool:
    return os.path.isfile(f"{path}.dbtype") and os.path.isfile(f"{path}.index")


def _parts(path: StrPath) -> list[Path]:
    """Where X.0 exists, MMseqs2 ignores X."""
    return list(itertools.takewhile(Path.exists, (Path(f"{path}.{i}") for i in itertools.count()))) or [Path(path)]


class MmseqsDatabase:
    def __init__(self, path: StrPath) -> None:
        self.path = path
        self._flags = int.from_bytes(Path(f"{path}.dbtype").read_bytes(), "little")
        self.kind = self._flags & 0xFFFF
        try:
            text = Path(f"{path}.index").read_bytes()
            index = np.array(text.split(), np.int64).reshape(-1, 3)
            if (index < 0).any() or len(index) != text.count(b"\n") or len(np.unique(index[:, 0])) < len(index):
                raise ValueError
        except (ValueError, OverflowError) as error:
            raise PlmdbError(f"{path}.index: not a whole MMseqs2 index; make the database again") from error
        self.keys, self._offsets, self._lengths = index[index[:, 0].argsort()].T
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


def write_mmseqs(path: StrPath, kind: int, entries: Iterable[tuple[int, bytes]]) -> None:
    """Each file is replaced, never written through: it may be a link into another database."""
    if Path(f"{path}.0").exists() or glob.glob(f"{glob.escape(str(path))}.idx"):
        raise PlmdbError(f"{path}: MMseqs2 would read an older database's parts instead; run mmseqs rmdb on it")
    with ExitStack() as stack:  # unwinds in reverse, so .dbtype, which marks a finished step, appears last
        kind_path, *paths = (
            stack.enter_context(replacing(f"{path}{end}", follow=False)) for end in (".dbtype", ".index", "")
        )
        kind_path.write_bytes(kind.to_bytes(4, "little"))
        index, data = (stack.enter_context(own.open("wb")) for own in paths)
        for key, entry in entries:
            index.write(b"%d\t%d\t%d\n" % (key, data.tell(), data.write(entry + b"\0")))


def read_sequences(path: StrPath) -> Iterator[tuple[int, bytes, bytes]]:
    """Key, header and residues as stored, by rising key."""
    sequences = MmseqsDatabase(path)
    if sequences.kind != PROTEINS or not is_mmseqs(f"{path}_h"):
        raise PlmdbError(
            f"{path}: not an MMseqs2 protein sequence database with headers; make one with mmseqs createdb"
        )
    headers = MmseqsDatabase(f"{path}_h")
    for key in sequences.keys.tolist():
        header = (headers.get(key, 2) or b"").strip()
        if not header or key >= 2**32:
            raise PlmdbError(f"{path}_h: has no header for the key {key}; make the database again")
        yield key, header.replace(b"\n", b" "), (sequences.get(key, 2) or b"").rstrip(b"\r")
