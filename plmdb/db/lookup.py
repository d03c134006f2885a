"""The sequence layer's LMDB file: rows by id, and compressed headers."""

import struct
import threading
import weakref

import lmdb
import xxhash
import zstandard

from plmdb.db.layer import Layer

FILE = "lookup.lmdb"
HEADER_BLOCK = 256
LONGEST_KEY = 255
ROW = struct.Struct(">I")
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


class Lookup:
    """Opens the file at once, as a writer may replace the layer before it is first read."""

    def __init__(self, layer: Layer) -> None:
        self._layer, self._damage = layer, layer.damaged(f"{layer.folder / FILE} is damaged")
        layer.expect(FILE, "u1")[: 2**17]  # checks the pages that opening reads
        status = (layer.folder / FILE).stat()
        with _guard:
            try:
                self._handle = _handles.get(key := (status.st_dev, status.st_ino)) or _handles.setdefault(
                    key, lmdb.open(str(layer.folder / FILE), subdir=False, readonly=True, lock=False)
                )
            except lmdb.Error as error:
                raise self._damage from error

    def _get(self, key: bytes) -> bytes | None:
        self._layer[FILE][:]  # there is no telling which pages LMDB will read
        try:
            with self._handle.begin() as transaction:
                value: bytes | None = transaction.get(key)
                return value
        except lmdb.Error as error:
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
