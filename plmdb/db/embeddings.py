"""Embedding layers: a calibrated one holds codes and vectors, a mean one last-layer means."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.segments import Segments
from plmdb.db.sequences import (
    EMBEDDING_PREFIX,
    MAX_RESIDUES,
    Sequences,
    append_digest_order,
    expect_digests,
    first_rows,
    offsets_of,
)
from plmdb.encoders.encoder import Arrays, Encoder
from plmdb.encoders.files import Model
from plmdb.encoders.registry import registered
from plmdb.errors import PlmdbError
from plmdb.options import Precision, StrPath
from plmdb.scoring import predicted
from plmdb.scoring.neighbours import Vectors
from plmdb.storage import rules
from plmdb.storage.draft import Draft
from plmdb.storage.layer import Layer, layer_names, open_layer
from plmdb.storage.scratch import joined

# The offsets that divide each array among the proteins; None for one row a protein.
_DIVIDED_BY = {
    "codes": "offsets",
    "profiles": "offsets",
    "residue_states": "offsets",
    "vectors": "vector_offsets",
    "vector_scales": "vector_offsets",
    "traits": None,
    "means": None,
}
# The name and the digest become parts of paths.
_DIGEST = re.compile(r"[0-9a-f]*")
_MODEL = {"name": re.compile(r"[\w-]+"), "source": str, "revision": str, "weights": _DIGEST}


class Detail(NamedTuple):
    """How much a layer holds of what its encoder gives."""

    precision: Precision = "fast"
    codes: bool = True  # of a calibrated layer
    residue_states: bool = False  # of a mean layer
    profiles: str = ""  # of a calibrated layer of queries: the digest of the head that predicted them

    def covers(self, wanted: "Detail") -> bool:
        is_precise = self.precision in (wanted.precision, "float32")
        has_arrays = self.codes >= wanted.codes and self.residue_states >= wanted.residue_states
        return is_precise and has_arrays and wanted.profiles in ("", self.profiles)

    def keeps(self, name: str) -> bool:
        return bool(self._asdict().get(name, True))


def embedding_name(model_name: str, encoder: Encoder) -> str:
    return EMBEDDING_PREFIX + model_name + ("" if encoder.is_calibrated else "-mean")


def _protein(names: Iterable[str], read: Callable[[str, int, int], NDArray[Any]], row: int) -> Arrays:
    def bounds(offsets: str | None) -> Any:
        return read(offsets, row, row + 2) if offsets else (row, row + 1)

    return {name: read(name, *bounds(_DIVIDED_BY[name])) for name in names if name in _DIVIDED_BY}


def _read_encoder(layer: Layer) -> Encoder:
    model = layer.fact("model", _MODEL)
    calibration = layer.expect("calibration", "u1").tobytes() if "calibration" in layer.arrays else b""
    inputs = layer.fact("model", {"inputs": _DIGEST})["inputs"] if "inputs" in model else ""
    model = Model(**{key: model[key] for key in _MODEL}, inputs=inputs)
    named = registered(model)
    return Encoder(replace(model, inputs=named.inputs) if named and model.weights else model, calibration)


def _expect_arrays(layer: Layer, encoder: Encoder) -> None:
    count, offsets = expect_digests(layer), layer.expect("offsets", "<i8")
    residues = int(offsets[-1]) if len(offsets) else 0
    layer.expect_offsets("offsets", count, residues, 1, MAX_RESIDUES)
    allowed = (
        ("traits", "vectors", "vector_scales", "codes", "profiles")
        if encoder.is_calibrated
        else ("means", "residue_states")
    )
    if strays := layer.arrays.keys() & _DIVIDED_BY.keys() - {*allowed}:
        raise layer.damaged(f"{min(strays)} does not belong in it")
    if not count:  # a shard may have nothing new
        return
    if not encoder.is_calibrated:
        width = layer.expect("means", "<f4", (count, None), rules.finite).shape[1]
        if "residue_states" in layer.arrays:
            layer.expect("residue_states", "<f2", (residues, width))
        return
    heads = encoder.calibration.heads
    vectors = len(layer.expect("vectors", "i1", (None, heads.vectors.width)))
    layer.expect_offsets("vector_offsets", count, vectors, 1, MAX_RESIDUES)
    layer.expect("vector_scales", "<f4", (vectors,), rules.within(0, 1e6))
    layer.expect("traits", "<f4", (count, 2), rules.within(0, 1e6))
    if "codes" in layer.arrays:
        layer.expect("codes", "i1", (residues, heads.codes.width))
    if "profiles" in layer.arrays:
        layer.expect("profiles", "i1", (residues, predicted.WIDTH))
        layer.fact("profiles", str)


@dataclass(frozen=True, eq=False)
class Embedding:
    """Of a whole database, of its `segments`, or of some proteins, which are then found by their digests."""

    layer: Layer
    encoder: Encoder
    segments: Segments | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedding.of, (self.layer, self.encoder.model)

    @classmethod
    def of(cls, layer: Layer, model: Model | None = None) -> "Embedding":
        """`model` may be another copy of its weights."""
        for key in ("sequences", "precision", "imported"):
            layer.fact(key, str)
        _expect_arrays(layer, encoder := _read_encoder(layer))
        segments = Segments(layer) if "loans" in layer.arrays else None
        if segments and "codes" not in layer.arrays:
            raise layer.damaged("it has no codes to borrow")
        return cls(layer, encoder.with_weights_from(model), segments)

    @classmethod
    def in_memory(cls, proteins: Sequence[Arrays], encoder: Encoder) -> "Embedding":
        arrays = {name: joined([protein[name] for protein in proteins]) for name in proteins[0]}
        for name in proteins[0]:
            if offsets := _DIVIDED_BY[name]:
                arrays[offsets] = offsets_of(protein[name] for protein in proteins)
        return cls(Layer.in_memory(arrays), encoder)

    @classmethod
    def all_of(cls, database: StrPath) -> list["Embedding"]:
        """Stale layers too: the proteins that they hold need not be embedded again."""
        return [cls.of(open_layer(database, name)) for name in layer_names(database, EMBEDDING_PREFIX)]

    @classmethod
    def readable(cls, database: StrPath, names: Iterable[str] | None = None) -> Iterator["Embedding"]:
        """Those whose proteins can be copied. What is damaged is embedded again."""
        for name in layer_names(database, EMBEDDING_PREFIX) if names is None else names:
            with suppress(PlmdbError, FileNotFoundError):
                yield cls.of(open_layer(database, name))

    @property
    def proteins(self) -> int:
        """Or segments."""
        return len(self.layer["digests"])

    def belongs_to(self, sequences: Sequences) -> bool:
        if self.layer.manifest["sequences"] != sequences.content:
            return False
        if self.segments:
            fits = self.segments.proteins == len(sequences)
        else:
            fits = (self.proteins, self.layer["offsets"][-1]) == (len(sequences), len(sequences.residues))
        if not fits:
            raise self.layer.damaged("it has another size than the sequences")
        return True

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.layer["vectors"], self.layer["vector_scales"], self.layer["vector_offsets"])

    def whole(self, rows: Any) -> NDArray[np.float32]:
        """One vector for each protein."""
        return self.vectors.whole(rows) if self.encoder.is_calibrated else self.layer["means"][rows]

    @property
    def has_codes(self) -> bool:
        return "codes" in self.layer.arrays

    @property
    def detail(self) -> Detail:
        codes = self.has_codes or not self.encoder.is_calibrated
        manifest, arrays = self.layer.manifest, self.layer.arrays
        profiles = manifest.get("profiles", "") if "profiles" in arrays else ""
        return Detail(manifest.get("precision", "fast"), codes, "residue_states" in arrays, profiles)

    def can_supply(self, encoder: Encoder, detail: Detail) -> bool:
        """Whether its proteins are what `encoder` would give, in at least this detail."""
        return self.encoder.same_as(encoder) and self.detail.covers(detail)

    def protein(self, row: int, length: int | None = None) -> Arrays:
        """`length` is what the caller expects of a protein that it found by its digest."""
        if length and self.layer["offsets"][row + 1] - self.layer["offsets"][row] != length:
            raise self.layer.damaged("a protein has the wrong length")
        return _protein(self.layer.arrays, lambda name, start, stop: self.layer[name][start:stop], row)


class StoredProtein(NamedTuple):
    embedding: Embedding
    row: int


def find_stored(embeddings: Sequence[Embedding], digests: NDArray[np.bytes_]) -> list[StoredProtein | None]:
    """For each sequence, a place where one of the embeddings holds it."""
    places: list[StoredProtein | None] = [None] * len(digests)
    for embedding in embeddings:
        with suppress(PlmdbError):  # what a damaged layer holds is embedded again
            rows = first_rows(embedding.layer, digests)
            for i in np.flatnonzero(rows >= 0).tolist():
                places[i] = StoredProtein(embedding, int(rows[i]))
    return places


class EmbeddingWriter:
    def __init__(self, draft: Draft, encoder: Encoder, detail: Detail) -> None:
        self._draft, self._encoder, self._detail = draft, encoder, detail
        if "offsets" not in draft:
            draft.append("offsets", np.zeros(1, np.int64))
            draft.declare("digests", "S16")
        self._residues = int(draft.read("offsets", draft.rows("offsets") - 1, draft.rows("offsets"))[0])

    def protein(self, row: int) -> Arrays:
        return _protein(self._draft.names(), self._draft.read, row)

    def add(self, digest: bytes, length: int, protein: Arrays) -> None:
        draft, self._residues = self._draft, self._residues + length
        if "vectors" in protein:
            draft.append_ends("vector_offsets", "vectors", [len(protein["vectors"])])
        for name in filter(self._detail.keeps, protein):
            if name in draft and protein[name].shape[1:] != draft.row_shape(name):
                raise PlmdbError(
                    f"{draft.database}: vectors of {protein[name].shape[1]} and of {draft.row_shape(name)[0]} "
                    "values cannot be mixed; name the model that made them with --model"
                )
            draft.append(name, protein[name])
        draft.append("offsets", np.array([self._residues]))
        draft.append("digests", np.array([digest], "S16"))

    def finish(self, sequences: str = "", imported: str = "") -> dict[str, Any]:
        """The manifest's facts. `sequences` is the content of the database, if the layer holds all of it."""
        append_digest_order(self._draft)
        if self._encoder.is_calibrated:
            self._draft.append("calibration", np.frombuffer(self._encoder.calibration_file, np.uint8))
        model, precision = asdict(self._encoder.model), self._detail.precision
        facts = {"sequences": sequences, "model": model, "precision": precision, "imported": imported}
        return facts | {"profiles": self._detail.profiles} if self._detail.profiles else facts
