"""The sequence layer's LMDB file: rows by id, and compressed headers."""

import bisect
import struct
from functools import cached_property

import xxhash
import zstandard

from plmdb.storage.layer import Layer

FILE = "lookup.lmdb"
HEADER_BLOCK = 256
LONGEST_KEY = 255
ROW = struct.Struct(">I")
_MOST_HEADER_BYTES = 2**28  # of a block

_MAGIC = struct.pack("<I", 0xBEEFC0DE)  # follows the first page's header
_META = struct.Struct("<24xI44x6xH32xQ8xQ")  # page size; the tree's depth and root; the transaction's number
_NODE = struct.Struct("<IHH")  # a value's size or a child's page; flags; the key's size
_OWN_PAGES = 1  # a node's flag: its value is on pages of its own
_NODES_FROM = {16: 0, 24: 24}  # by the size of a page's header, which LMDB 1.0 enlarged: where offsets count from


def id_key(identifier: bytes) -> bytes:
    if len(identifier) > LONGEST_KEY:
        identifier = identifier[:LONGEST_KEY] + xxhash.xxh3_128_digest(identifier)
    return b"i" + identifier


def header_key(block: int) -> bytes:
    return b"h" + ROW.pack(block)


class Lookup:
    """Descends the tree itself, and checks just the pages on the way.

    The LMDB library crashes on a damaged file, so it could be given one only after all of it had been read.
    """

    def __init__(self, layer: Layer) -> None:
        self._file, self._damage = layer.expect(FILE, "u1"), layer.damaged(f"{layer.folder / FILE} is damaged")

    def _read(self, start: int, size: int) -> bytes:
        if start + size > len(self._file):
            raise self._damage
        return self._file[start : start + size].tobytes()

    @cached_property
    def _tree(self) -> tuple[int, int, int, int]:
        """The sizes of a page's header and of a page, and the depth and root of the last transaction's tree."""
        header = self._read(0, 32).index(_MAGIC)
        first = _META.unpack(self._read(header, _META.size))
        second = _META.unpack(self._read(first[0] + header, _META.size))
        _, depth, root, _ = max(first, second, key=lambda meta: meta[-1])
        return header, first[0], depth, root

    def _last_node(self, page_number: int, key: bytes, is_branch: bool) -> tuple[bytes, int, int, bytes]:
        """Of the page's last node that does not come after `key`: its key, its number, its flags, what follows."""
        header, page_size, *_ = self._tree
        page, origin = self._read(page_number * page_size, page_size), _NODES_FROM[header]
        (offsets_end,) = struct.unpack_from("<H", page, header - 4)
        offsets = memoryview(page)[header : origin + offsets_end].cast("H")

        def key_at(offset: int) -> bytes:
            start = origin + offset + _NODE.size
            return page[start : start + _NODE.unpack_from(page, origin + offset)[2]]

        # A branch's first key stands for everything before its second.
        offset = offsets[max(bisect.bisect_right(offsets, key, int(is_branch), key=key_at) - 1, 0)]
        number, flags, key_size = _NODE.unpack_from(page, origin + offset)
        padding = key_size % 2 if origin else 0
        return key_at(offset), number, flags, page[origin + offset + _NODE.size + key_size + padding :]

    def _get(self, key: bytes) -> bytes | None:
        try:
            header, page_size, depth, page_number = self._tree
            for _ in range(depth - 1):
                _, page_number, _, _ = self._last_node(page_number, key, is_branch=True)
            found, size, flags, value = self._last_node(page_number, key, is_branch=False)
        except (ValueError, TypeError, LookupError, struct.error) as error:
            raise self._damage from error
        if found != key:
            return None
        if flags & _OWN_PAGES:
            return self._read(int.from_bytes(value[:8], "little") * page_size + header, size)
        return value[:size]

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
