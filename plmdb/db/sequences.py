"""The sequence layer: residues, ids and headers. A protein is known by its row."""

import struct
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import lmdb
import numpy as np
import xxhash
import zstandard
from numpy.typing import NDArray

from plmdb.db.layer import Layer, StrPath, fingerprint, is_current, manifest_path, open_layer
from plmdb.db.writer import Draft, draft_layer
from plmdb.errors import PlmdbError

NAME = "sequences"
_HEADER_BLOCK = 256
_LONGEST_KEY = 255
_ROW = struct.Struct(">I")


def _id_key(identifier: bytes) -> bytes:
    if len(identifier) > _LONGEST_KEY:
        identifier = identifier[:_LONGEST_KEY] + xxhash.xxh3_128_digest(identifier)
    return b"i" + identifier


def _header_key(block: int) -> bytes:
    return b"h" + _ROW.pack(block)


def sequence_digests(sequences: Iterable[bytes]) -> NDArray[np.bytes_]:
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, sequences)), "S16")


class _Lookup:
    """LMDB allows one handle per file and process, so every reader of a layer shares this."""

    _open: ClassVar["weakref.WeakValueDictionary[tuple[int, int], _Lookup]"] = weakref.WeakValueDictionary()
    _guard = threading.Lock()

    def __init__(self, path: str) -> None:
        self._environment = lmdb.open(path, subdir=False, readonly=True, lock=False)

    @classmethod
    def of(cls, layer: Layer) -> "_Lookup":
        layer.verified("lookup.lmdb")  # LMDB trusts its file, and may crash on a damaged one
        path = layer.folder / "lookup.lmdb"
        status = path.stat()
        with cls._guard:
            key = status.st_dev, status.st_ino
            return cls._open.get(key) or cls._open.setdefault(key, cls(str(path)))

    def get(self, key: bytes) -> bytes | None:
        with self._environment.begin() as transaction:
            value: bytes | None = transaction.get(key)
            return value


class Sequences:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.residues, self.offsets, self.digests = layer["residues"], layer["offsets"], layer["digests"]
        self.content: str = layer.manifest["content"]  # the fingerprint of the sequences, whatever their names
        self._header_block = lru_cache(256)(self._read_header_block)

    @classmethod
    def open(cls, database: StrPath) -> "Sequences":
        if not manifest_path(database, NAME).is_file():
            kind = "a result, not a" if manifest_path(database, "result").is_file() else "not a plmdb"
            if Path(f"{database}.dbtype").exists():
                raise PlmdbError(f"{database}: is MMseqs2's; import it with plmdb createdb {database} NEW_DB")
            raise PlmdbError(f"{database}: {kind} sequence database; make one with plmdb createdb")
        return cls(open_layer(database, NAME))

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, row: int) -> bytes:
        return self.letters(row).tobytes()

    def lengths(self, rows: NDArray[Any]) -> NDArray[np.int64]:
        return self.offsets[1:][rows] - self.offsets[rows]

    def letters(self, row: int) -> NDArray[np.uint8]:
        return self.residues[self.offsets[row] : self.offsets[row + 1]]

    @property
    def source_names(self) -> list[str]:
        return [source["name"] for source in self.layer.manifest["sources"]]

    def source_of(self, rows: Any) -> Any:
        """The number of the input file that each row came from."""
        return np.searchsorted([source["first_row"] for source in self.layer.manifest["sources"]], rows, "right") - 1

    def id(self, row: int) -> bytes:
        start, stop = self.layer["id_offsets"][row : row + 2]
        return self.layer["ids"][start:stop].tobytes()

    @cached_property
    def _lookup(self) -> _Lookup:
        return _Lookup.of(self.layer)

    def _read_header_block(self, block: int) -> list[bytes]:
        return zstandard.decompress(self._lookup.get(_header_key(block)) or b"").split(b"\n")

    def header(self, row: int) -> bytes:
        return self._header_block(row // _HEADER_BLOCK)[row % _HEADER_BLOCK]

    def fasta(self, row: int) -> bytes:
        return b">%s\n%s\n" % (self.header(row), self[row])

    def row(self, identifier: bytes) -> int | None:
        value = self._lookup.get(_id_key(identifier))
        return None if value is None else int(_ROW.unpack(value)[0])

    def identical(self, digest: bytes) -> NDArray[np.int64]:
        """The rows, rising, whose sequence has this digest."""
        order, key = self.layer["digest_order"], np.array(digest, "S16")
        first, last = (self.digests.searchsorted(key, side, order) for side in ("left", "right"))
        return order[first:last]


class SequenceWriter:
    """Leaves out exact repeats of a record, and counts them in `notes`."""

    def __init__(self, draft: Draft, notes: Counter[str]) -> None:
        self._draft, self._notes = draft, notes
        path = str(draft.folder / "lookup.lmdb")
        self._environment = lmdb.open(path, subdir=False, lock=False, sync=False, map_size=2**38, mode=0o666)
        self._digests = bytearray()
        self._waiting_headers: list[bytes] = []
        self._header_blocks = 0
        self._header_digest = xxhash.xxh3_128()
        self._sources: list[dict[str, Any]] = []
        for name in ("offsets", "id_offsets"):
            draft.append(name, np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self._digests) // 16

    def close(self) -> None:
        self._environment.close()

    def _register(self, source: str, ids: Sequence[bytes], digests: bytes, keep_all: bool) -> Sequence[int]:
        """Give rows to the new ids, and return their places in the batch."""
        keys = [b"i" + i for i in ids] if max(map(len, ids)) <= _LONGEST_KEY else list(map(_id_key, ids))
        rows = map(_ROW.pack, range(len(self), len(self) + len(ids)))
        transaction = self._environment.begin(write=True)
        if transaction.cursor().putmulti(zip(keys, rows, strict=True), overwrite=False)[1] == len(ids) or keep_all:
            transaction.commit()
            self._digests += digests
            return range(len(ids))
        transaction.abort()
        new = []
        with self._environment.begin(write=True) as transaction:
            for i, key in enumerate(keys):
                digest = digests[16 * i : 16 * i + 16]
                if transaction.put(key, _ROW.pack(len(self)), overwrite=False):
                    self._digests += digest
                    new.append(i)
                elif self._digests.startswith(digest, 16 * _ROW.unpack(transaction.get(key, b""))[0]):
                    self._notes["left out as exact repeats"] += 1
                else:
                    name = ids[i].decode(errors="replace")
                    raise PlmdbError(
                        f"{source}: record {name}: this id has two different sequences; "
                        "make the first word of each header unique"
                    )
        return new

    def _append_strings(self, name: str, offsets: str, strings: Sequence[bytes]) -> None:
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        self._draft.append(offsets, lengths.cumsum() + self._draft.rows.get(name, 0))
        self._draft.append(name, np.frombuffer(b"".join(strings), np.uint8))

    def _flush_headers(self, count: int) -> None:
        compressor = zstandard.ZstdCompressor(level=1)
        with self._environment.begin(write=True) as transaction:
            for start in range(0, count, _HEADER_BLOCK):
                block = b"\n".join(self._waiting_headers[start : start + _HEADER_BLOCK])
                self._header_digest.update(block + b"\n")
                transaction.put(_header_key(self._header_blocks), compressor.compress(block))
                self._header_blocks += 1
        del self._waiting_headers[:count]

    def add(
        self,
        source: str,
        ids: Sequence[bytes],
        headers: Sequence[bytes],
        sequences: Sequence[bytes],
        keys: Sequence[int] = (),
    ) -> None:
        """Records with MMseqs2 `keys` are all kept, as its ids need not be unique."""
        if not ids:
            return
        if not self._sources or self._sources[-1]["name"] != source:
            self._sources.append({"name": source, "first_row": len(self)})
        new = self._register(source, ids, sequence_digests(sequences).tobytes(), bool(keys))
        if keys:
            self._draft.append("keys", np.array(keys, np.uint32))
        if len(new) < len(ids):
            ids, headers, sequences = ([column[i] for i in new] for column in (ids, headers, sequences))
        self._append_strings("ids", "id_offsets", ids)
        self._append_strings("residues", "offsets", sequences)
        self._waiting_headers += headers
        self._flush_headers(len(self._waiting_headers) // _HEADER_BLOCK * _HEADER_BLOCK)

    def commit(self) -> None:
        """Does nothing if the same layer is there already."""
        self._flush_headers(len(self._waiting_headers))
        self.close()
        self._draft.adopt("lookup.lmdb")
        digests = np.frombuffer(self._digests, "S16")
        halves = digests.view(">u8").reshape(-1, 2).astype(np.uint64)
        self._draft.append("digests", digests)
        self._draft.append("digest_order", np.lexsort((halves[:, 1], halves[:, 0])))
        content = self._draft.checksum("digests")
        names = [self._draft.checksum(name) for name in ("ids", "keys") if name in self._draft.rows]
        identity = fingerprint(content, names, self._header_digest.hexdigest())
        sources = [source | {"name": source["name"].rpartition("/")[2]} for source in self._sources]
        if not is_current(self._draft.database, NAME, identity):
            self._draft.commit(identity, content=content, sources=sources)


@contextmanager
def writing_sequences(database: StrPath, notes: Counter[str]) -> Iterator[SequenceWriter]:
    if manifest_path(database, "result").exists():
        raise PlmdbError(f"{database}: is a result; give the database a name of its own")
    with draft_layer(database, NAME) as draft, closing(SequenceWriter(draft, notes)) as writer:
        yield writer
        if not len(writer):
            raise PlmdbError(f"{database}: would be empty, as no record holds a protein sequence")
        writer.commit()
