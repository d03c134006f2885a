"""The sequence layer: residues, ids and headers. A protein is known by its row."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import closing, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import xxhash
import zstandard
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.db.lookup import FILE, HEADER_BLOCK, LONGEST_KEY, ROW, Lookup, header_key, id_key
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.storage import rules
from plmdb.storage.checked import unchecked
from plmdb.storage.digests import fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.layer import Layer, is_current, layer_names, manifest_path, open_layer, read_manifest
from plmdb.storage.scratch import sorted_records
from plmdb.storage.writer import check_disk, commit, draft_layer

NAME = "sequences"
EMBEDDING_PREFIX = "embedding-"  # of the layers that are worth hours
MAX_RESIDUES = 100_000
_SPARE_MAP_BYTES = 2**24
_PAGES_PER_ENTRY = 16  # that adding one can copy or split, on its way down LMDB's tree


def sequence_digests(sequences: Iterable[bytes]) -> NDArray[np.bytes_]:
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, sequences)), "S16")


def offsets_of(parts: Iterable[Sized]) -> NDArray[np.int64]:
    return np.cumsum([0, *map(len, parts)])


def append_digest_order(draft: Draft) -> None:
    """For the draft's `digests`."""
    parts = (
        [draft.read("digests", rows.start, rows.stop), np.array(rows)] for rows in chunks(range(draft.rows("digests")))
    )
    draft.declare("digest_order", np.int64)
    for _, order in sorted_records(parts, ["S16", "i8"], draft.folder):
        draft.append("digest_order", order)


def expect_digests(layer: Layer) -> int:
    """The number of proteins."""
    count = len(layer.expect("digests", "S16"))
    layer.expect("digest_order", "<i8", (count,), rules.within(0, count - 1))
    return count


def first_rows(layer: Layer, digests: NDArray[np.bytes_]) -> NDArray[np.int64]:
    """The layer's first row with each digest, or -1. It reads only a few places for each."""
    stored, order = layer["digests"], layer["digest_order"]
    if not len(stored):
        return np.full(len(digests), -1)
    try:
        places = unchecked(stored).searchsorted(digests, sorter=unchecked(order))
    except ValueError as error:
        raise layer.damaged("digest_order is damaged") from error
    rows = order[np.stack([places - 1, places]).clip(0, len(order) - 1)]
    return np.where(stored[rows][1] == digests, rows[1], -1)


class Sequences:
    def __init__(self, layer: Layer, lookup: Lookup | None = None) -> None:
        self.layer, self._lookup = layer, lookup
        self.residues, self.offsets, self.digests = layer["residues"], layer["offsets"], layer["digests"]
        self.content: str = layer.manifest["content"]  # the fingerprint of the sequences, whatever their names
        # The cache must not hold `self`: that cycle would keep the files open.
        self._header_block = lru_cache(256)(lookup.headers) if lookup else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Sequences.of, (self.layer,)

    @classmethod
    def of(cls, layer: Layer) -> "Sequences":
        count, residues = expect_digests(layer), layer.expect("residues", "u1", rule=rules.within(*b"AZ"))
        layer.expect_offsets("offsets", count, len(residues), 1, MAX_RESIDUES)
        layer.expect_offsets("id_offsets", count, len(layer.expect("ids", "u1")), 1)
        if "keys" in layer.arrays:
            layer.expect("keys", "<u4", (count,), rules.rising(2**32, 1, 2**32))
        layer.fact("content", str)
        sources = layer.fact("sources", [{"name": str, "first_row": int}])
        if not (count and sources) or not all(0 <= source["first_row"] <= count for source in sources):
            raise layer.damaged("it lists no proteins, or wrong sources")
        return cls(layer, Lookup(layer))

    @classmethod
    def open(cls, database: StrPath) -> "Sequences":
        if not manifest_path(database, NAME).is_file():
            kind = "a result, not a" if manifest_path(database, "result").is_file() else "not a plmdb"
            if Path(f"{database}.dbtype").exists():
                raise PlmdbError(f"{database}: is MMseqs2's; import it with plmdb createdb {database} NEW_DB")
            raise PlmdbError(f"{database}: {kind} sequence database; make one with plmdb createdb")
        return cls.of(open_layer(database, NAME))

    @classmethod
    def in_memory(
        cls, proteins: Sequence[bytes], ids: Sequence[bytes] = (), headers: Sequence[bytes] = ()
    ) -> "Sequences":
        """Without `headers`, the ids serve."""
        arrays = {"digests": sequence_digests(proteins), "offsets": offsets_of(proteins), "id_offsets": offsets_of(ids)}
        arrays |= {
            name: np.frombuffer(b"".join(parts), np.uint8) for name, parts in (("residues", proteins), ("ids", ids))
        }
        return cls(Layer.in_memory(arrays, content="", headers=headers or ids, sources=[{"name": "", "first_row": 0}]))

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, row: int) -> bytes:
        return self.letters(row).tobytes()

    def lengths(self, rows: Any) -> NDArray[np.int64]:
        return self.offsets[rows + 1] - self.offsets[rows]

    @cached_property
    def longest(self) -> int:
        lengths = (np.diff(self.offsets[rows.start : rows.stop + 1]) for rows in chunks(range(len(self))))
        return int(max(map(np.max, lengths), default=0))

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

    def header(self, row: int) -> bytes:
        if not self._header_block:
            return self.layer.manifest["headers"][row]
        block, place = divmod(row, HEADER_BLOCK)
        return self._header_block(block, min(HEADER_BLOCK, len(self) - block * HEADER_BLOCK))[place]

    def fasta(self, row: int) -> bytes:
        return b">%s\n%s\n" % (self.header(row), self[row])

    def row(self, identifier: bytes) -> int | None:
        assert self._lookup
        return self._lookup.row(identifier, len(self))

    def identical(self, digest: bytes) -> NDArray[np.int64]:
        """The rows, rising, whose sequence has this digest."""
        order = self.layer["digest_order"]
        first = bisect.bisect_left(order, digest, key=self.digests.__getitem__)
        return order[first : bisect.bisect_right(order, digest, first, key=self.digests.__getitem__)]


def layer_beside(sequences: Sequences, name: str, made_by: str) -> Layer | None:
    """One that says something about each of these proteins, if the database has it."""
    database = sequences.layer.database
    if not manifest_path(database, name).exists():
        return None
    layer = open_layer(database, name)
    if layer.fact("sequences", str) != sequences.layer.fingerprint:
        raise PlmdbError(f"{database}: its {name} belong to earlier sequences; run plmdb {made_by} again")
    return layer


def _embedded_and_lost(draft: Draft) -> int:
    """How many embedded proteins of its database the draft lacks. Those that were dropped earlier do not count."""
    names, most = layer_names(draft.database, EMBEDDING_PREFIX), 0
    if not names:
        return 0
    new, old = Layer.in_memory({name: draft.mapped(name) for name in ("digests", "digest_order")}), None
    with suppress(PlmdbError):
        old = Sequences.open(draft.database).layer
    for name in names:
        with suppress(PlmdbError):  # a damaged layer is lost already
            embedded, lost = open_layer(draft.database, name).expect("digests", "S16"), 0
            for rows in chunks(range(len(embedded))):
                digests = embedded[rows.start : rows.stop]
                lacking = digests[first_rows(new, digests) < 0]
                lost += int((first_rows(old, lacking) >= 0).sum()) if old else len(lacking)
            most = max(most, lost)
    return most


class SequenceWriter:
    """Leaves out exact repeats of a record, and counts them in `notes`."""

    def __init__(self, draft: Draft, notes: Counter[str]) -> None:
        self._draft, self._notes = draft, notes
        path = str(draft.folder / FILE)
        self._environment = lmdb.open(path, subdir=False, lock=False, sync=False, map_size=_SPARE_MAP_BYTES, mode=0o666)
        self._waiting_headers: list[bytes] = []
        self._header_blocks = 0
        self._header_digest = xxhash.xxh3_128()
        self._sources: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return self._draft.rows("digests")

    def close(self) -> None:
        self._environment.close()

    def _begin(self, entries: Sequence[bytes]) -> Any:
        """A transaction with room for these keys or values. The map counts against `ulimit -v`, so it stays small."""
        page, facts = self._environment.stat()["psize"], self._environment.info()
        used = (facts["last_pgno"] + 1) * page
        copied = min(used, len(entries) * _PAGES_PER_ENTRY * page)
        added = 4 * sum(map(len, entries)) + 64 * len(entries)  # pages may be a quarter full
        if (needed := used + copied + added + _SPARE_MAP_BYTES) > facts["map_size"]:
            self._environment.set_mapsize(needed * 5 // 4 // page * page)
        return self._environment.begin(write=True)

    def _register(self, source: str, ids: Sequence[bytes], digests: NDArray[Any], keep_all: bool) -> Sequence[int]:
        """Give rows to the new ids, and return their places in the batch."""
        keys = [b"i" + i for i in ids] if max(map(len, ids)) <= LONGEST_KEY else list(map(id_key, ids))
        rows = map(ROW.pack, range(len(self), len(self) + len(ids)))
        transaction = self._begin(keys)
        if transaction.cursor().putmulti(zip(keys, rows, strict=True), overwrite=False)[1] == len(ids) or keep_all:
            transaction.commit()
            self._draft.append("digests", digests)
            return range(len(ids))
        transaction.abort()
        new = []
        with self._begin(keys) as transaction:
            for i, key in enumerate(keys):
                digest = digests[i : i + 1]
                if transaction.put(key, ROW.pack(len(self)), overwrite=False):
                    self._draft.append("digests", digest)
                    new.append(i)
                elif digest == self._draft.read("digests", row := ROW.unpack(transaction.get(key, b""))[0], row + 1):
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
        self._draft.append_ends(offsets, name, lengths)
        self._draft.append(name, np.frombuffer(b"".join(strings), np.uint8))

    def _flush_headers(self, count: int) -> None:
        compressor = zstandard.ZstdCompressor(level=1)
        blocks = [b"\n".join(self._waiting_headers[at : at + HEADER_BLOCK]) for at in range(0, count, HEADER_BLOCK)]
        with self._begin(blocks) as transaction:
            for block in blocks:
                self._header_digest.update(block + b"\n")
                transaction.put(header_key(self._header_blocks), compressor.compress(block))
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
        new = self._register(source, ids, sequence_digests(sequences), bool(keys))
        if keys:
            self._draft.append("keys", np.array(keys, np.uint32))
        if len(new) < len(ids):
            ids, headers, sequences = ([column[i] for i in new] for column in (ids, headers, sequences))
        self._append_strings("ids", "id_offsets", ids)
        self._append_strings("residues", "offsets", sequences)
        self._waiting_headers += headers
        self._flush_headers(len(self._waiting_headers) // HEADER_BLOCK * HEADER_BLOCK)

    def commit(self, drop_embedded: bool) -> None:
        """Does nothing if the same layer is there already."""
        self._flush_headers(len(self._waiting_headers))
        self.close()
        self._draft.adopt(FILE)
        append_digest_order(self._draft)
        content = self._draft.checksum("digests")
        names = [self._draft.checksum(name) for name in ("ids", "keys") if name in self._draft]
        identity = fingerprint(content, names, self._header_digest.hexdigest())
        sources = [source | {"name": source["name"].rpartition("/")[2]} for source in self._sources]
        database = self._draft.database
        if is_current(database, NAME, identity) and read_manifest(database, NAME).get("sources") == sources:
            return
        if not drop_embedded and (lost := _embedded_and_lost(self._draft)):
            raise PlmdbError(
                f"{database}: {lost:,} of its embedded proteins would be lost; "
                "add proteins with createdb --append, or give --drop-embedded to replace them"
            )
        commit(self._draft, identity, content=content, sources=sources)


@contextmanager
def writing_sequences(
    database: StrPath, notes: Counter[str], least_bytes: float = 0, *, drop_embedded: bool = False
) -> Iterator[SequenceWriter]:
    if manifest_path(database, "result").exists():
        raise PlmdbError(f"{database}: is a result; give the database a name of its own")
    try:
        with draft_layer(database, NAME) as draft, closing(SequenceWriter(draft, notes)) as writer:
            check_disk(draft.database, least_bytes)
            yield writer
            if not len(writer):
                raise PlmdbError(f"{database}: would be empty, as no record holds a protein sequence")
            writer.commit(drop_embedded)
    except lmdb.Error as error:
        raise PlmdbError(f"{database}: cannot be written ({error}); make room and run the command again") from error
