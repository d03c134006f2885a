"""The sequence layer's LMDB file: rows by id, and compressed headers."""

import os
import struct
import threading
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import lmdb
import lmdb.verify
import xxhash
import zstandard

from plmdb.cache import cache_path
from plmdb.db.layer import Layer, fingerprint

FILE = "lookup.lmdb"
HEADER_BLOCK = 256
LONGEST_KEY = 255
ROW = struct.Struct(">I")
_WALKED_EACH_TIME = 2**22  # bytes
_MOST_HEADER_BYTES = 2**28  # of a block

# LMDB allows one handle per file and process, so every reader of a layer shares it.
_handles: "weakref.WeakValueDictionary[tuple[int, int], lmdb.Environment]" = weakref.WeakValueDictionary()
_guard = threading.Lock()


def id_key(identifier: bytes) -> bytes:
    if len(identifier) > LONGEST_KEY:
        identifier = identifier[:LONGEST_KEY] + xxhash.xxh3_128_digest(identifier)
    return b"i" + identifier


def header_key(block: int) -> bytes:
    return b"h" + ROW.pack(block)


def _receipt(status: os.stat_result) -> Path:
    """Walking a file takes a second for each million ids, so the user's cache notes the large ones that were sound."""
    return cache_path("sound-lookups", fingerprint(status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))


def note_as_sound(status: os.stat_result) -> None:
    if status.st_size > _WALKED_EACH_TIME:
        with suppress(OSError):
            _receipt(status).mkdir(parents=True, exist_ok=True)


class Lookup:
    """LMDB trusts its file and crashes on a bad one, so all of it is checked before the first read."""

    def __init__(self, layer: Layer) -> None:
        self._bytes, self._damage = layer.expect(FILE, "u1"), layer.damaged(f"{layer.folder / FILE} is damaged")
        self._descriptor = os.open(layer.folder / FILE, os.O_RDONLY)  # now, as a writer may replace the layer
        weakref.finalize(self, os.close, self._descriptor)

    @cached_property
    def _handle(self) -> lmdb.Environment:
        self._bytes[:]
        path, status = f"/dev/fd/{self._descriptor}", os.fstat(self._descriptor)
        with _guard:
            if handle := _handles.get(key := (status.st_dev, status.st_ino)):
                return handle
            if not _receipt(status).exists() and lmdb.verify.verify(path, subdir=False):
                raise self._damage
            note_as_sound(status)
            return _handles.setdefault(key, lmdb.open(path, subdir=False, readonly=True, lock=False))

    def _get(self, key: bytes) -> bytes | None:
        try:
            with self._handle.begin() as transaction:
                value: bytes | None = transaction.get(key)
                return value
        except (lmdb.Error, lmdb.verify.VerifyError) as error:
            raise self._damage from error

    def headers(self, block: int, count: int) -> list[bytes]:
        frame = self._get(header_key(block)) or b""
        try:
            is_sane = 0 <= zstandard.frame_content_size(frame) <= _MOST_HEADER_BYTES
            headers = zstandard.decompress(frame).split(b"\n", count) if is_sane else []
        except zstandard.ZstdError as error:
            raise self._damage from error
        if len(headers) != count:
            raise self._damage
        return headers

    def row(self, identifier: bytes, proteins: int) -> int | None:
        value = self._get(id_key(identifier))
        if value is not None and (len(value) != ROW.size or ROW.unpack(value)[0] >= proteins):
            raise self._damage
        return None if value is None else int(ROW.unpack(value)[0])
