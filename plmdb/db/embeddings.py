"""Embedding layers: a calibrated one holds codes and vectors, a mean one last-layer means."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.db import rules
from plmdb.db.draft import Draft
from plmdb.db.layer import Layer, StrPath, layer_names, open_layer
from plmdb.db.sequences import MAX_RESIDUES, Sequences, append_digest_order, expect_digests, first_rows, offsets_of
from plmdb.errors import PlmdbError
from plmdb.models.calibration import Calibration, read_calibration
from plmdb.models.catalogue import Model
from plmdb.options import Precision, Representation
from plmdb.scoring.neighbours import Vectors
from plmdb.scratch import joined

Arrays = dict[str, NDArray[Any]]
PREFIX = "embedding-"
# The offsets that divide each array among the proteins; None for one row a protein.
_DIVIDED_BY = {
    "codes": "offsets",
    "residue_states": "offsets",
    "vectors": "vector_offsets",
    "vector_scales": "vector_offsets",
    "traits": None,
    "means": None,
}
# The name and the digest become parts of paths.
_MODEL = {"name": re.compile(r"[\w-]+"), "source": str, "revision": str, "weights": re.compile(r"[0-9a-f]*")}


@dataclass(frozen=True)
class Recipe:
    """How proteins are embedded. Two sides can be compared if their recipes agree."""

    model: Model
    calibration_file: bytes = b""

    @property
    def representation(self) -> Representation:
        return "calibrated" if self.calibration_file else "mean"

    @property
    def layer_name(self) -> str:
        return PREFIX + self.model.name + ("" if self.calibration_file else "-mean")

    @property
    def vector_kind(self) -> str:
        """Tells an SS-predictor whether these are the vectors that it was trained on."""
        calibrated = f"calibration {xxhash.xxh3_64_hexdigest(self.calibration_file)}"
        return f"{self.model.name} {calibrated if self.calibration_file else 'mean'}"

    @cached_property
    def calibration(self) -> Calibration:
        return read_calibration(self.calibration_file, f"the calibration of {self.model.name}")

    def agrees_with(self, other: "Recipe") -> bool:
        return self.model.same_as(other.model) and self.calibration_file == other.calibration_file

    def through(self, model: Model | None) -> "Recipe":
        """The same recipe with the weights taken from `model`, if that is another copy of them."""
        return replace(self, model=model) if model and model.weights and model.same_as(self.model) else self

    def __str__(self) -> str:
        return self.model.name + ("" if self.calibration_file else " (last-layer means)")


class Detail(NamedTuple):
    """How much a layer holds of what its recipe gives."""

    precision: Precision = "fast"
    codes: bool = True  # of a calibrated layer
    residue_states: bool = False  # of a mean layer

    def keeps(self, name: str) -> bool:
        return bool(self._asdict().get(name, True))


def _protein(names: Iterable[str], read: Callable[[str, int, int], NDArray[Any]], row: int) -> Arrays:
    def bounds(offsets: str | None) -> Any:
        return read(offsets, row, row + 2) if offsets else (row, row + 1)

    return {name: read(name, *bounds(_DIVIDED_BY[name])) for name in names if name in _DIVIDED_BY}


def _read_recipe(layer: Layer) -> Recipe:
    model = layer.fact("model", _MODEL)
    calibration = layer.expect("calibration", "u1").tobytes() if "calibration" in layer.arrays else b""
    return Recipe(Model(*(model[field.name] for field in fields(Model))), calibration)


def _expect_arrays(layer: Layer, recipe: Recipe) -> None:
    count, offsets = expect_digests(layer), layer.expect("offsets", "<i8")
    residues = int(offsets[-1]) if len(offsets) else 0
    layer.expect_offsets("offsets", count, residues, 1, MAX_RESIDUES)
    own = ("traits", "vectors", "vector_scales", "codes") if recipe.calibration_file else ("means", "residue_states")
    if strays := layer.arrays.keys() & _DIVIDED_BY.keys() - {*own}:
        raise layer.damaged(f"{min(strays)} does not belong in it")
    if not count:  # a shard may have nothing new
        return
    if not recipe.calibration_file:
        width = layer.expect("means", "<f4", (count, None), rules.finite).shape[1]
        if "residue_states" in layer.arrays:
            layer.expect("residue_states", "<f2", (residues, width))
        return
    heads = recipe.calibration.heads
    vectors = len(layer.expect("vectors", "i1", (None, heads.vectors.width)))
    layer.expect_offsets("vector_offsets", count, vectors, 1, MAX_RESIDUES)
    layer.expect("vector_scales", "<f4", (vectors,), rules.within(0, 1e6))
    layer.expect("traits", "<f4", (count, 2), rules.within(0, 1e6))
    if "codes" in layer.arrays:
        layer.expect("codes", "i1", (residues, heads.codes.width))


@dataclass(frozen=True, eq=False)
class Embedding:
    """Of a whole database, or of some proteins, which are then found by their digests."""

    layer: Layer
    recipe: Recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedding.of, (self.layer, self.recipe.model)

    @classmethod
    def of(cls, layer: Layer, model: Model | None = None) -> "Embedding":
        """`model` may be another copy of its weights."""
        for key in ("sequences", "precision", "imported"):
            layer.fact(key, str)
        _expect_arrays(layer, recipe := _read_recipe(layer))
        return cls(layer, recipe.through(model))

    @classmethod
    def in_memory(cls, proteins: Sequence[Arrays], recipe: Recipe) -> "Embedding":
        arrays = {name: joined([protein[name] for protein in proteins]) for name in proteins[0]}
        for name in ("codes", "vectors"):
            arrays[str(_DIVIDED_BY[name])] = offsets_of(protein.get(name, ()) for protein in proteins)
        return cls(Layer.in_memory(arrays), recipe)

    @classmethod
    def all_of(cls, database: StrPath) -> list["Embedding"]:
        """Stale layers too: they still spare embedding the proteins that they hold."""
        return [cls.of(open_layer(database, name)) for name in layer_names(database, PREFIX)]

    @classmethod
    def readable(cls, database: StrPath, names: Iterable[str] | None = None) -> Iterator["Embedding"]:
        """Those that can lend their proteins. What is damaged is embedded again."""
        for name in layer_names(database, PREFIX) if names is None else names:
            with suppress(PlmdbError, FileNotFoundError):
                yield cls.of(open_layer(database, name))

    @property
    def proteins(self) -> int:
        return len(self.layer["digests"])

    def belongs_to(self, sequences: Sequences) -> bool:
        if self.layer.manifest["sequences"] != sequences.content:
            return False
        if (self.proteins, self.layer["offsets"][-1]) != (len(sequences), len(sequences.residues)):
            raise self.layer.damaged("it has another size than the sequences")
        return True

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.layer["vectors"], self.layer["vector_scales"], self.layer["vector_offsets"])

    def whole(self, rows: Any) -> NDArray[np.float32]:
        """One vector for each protein."""
        return self.vectors.whole(rows) if self.recipe.calibration_file else self.layer["means"][rows]

    @property
    def detail(self) -> Detail:
        codes = "codes" in self.layer.arrays or not self.recipe.calibration_file
        return Detail(self.layer.manifest.get("precision", "fast"), codes, "residue_states" in self.layer.arrays)

    def suffices(self, wanted: Detail) -> bool:
        precision, codes, states = self.detail
        return precision in (wanted.precision, "float32") and codes >= wanted.codes and states >= wanted.residue_states

    def protein(self, row: int, length: int | None = None) -> Arrays:
        """A borrower gives the `length` that it expects."""
        if length and self.layer["offsets"][row + 1] - self.layer["offsets"][row] != length:
            raise self.layer.damaged("a protein has the wrong length")
        return _protein(self.layer.arrays, lambda name, start, stop: self.layer[name][start:stop], row)


def find_lenders(donors: Sequence[Embedding], digests: NDArray[np.bytes_]) -> list[tuple[Embedding, int] | None]:
    """For each sequence, a donor that holds it and the row there."""
    lenders: list[tuple[Embedding, int] | None] = [None] * len(digests)
    for donor in donors:
        with suppress(PlmdbError):  # a damaged layer lends nothing
            found = first_rows(donor.layer, digests)
            for i in np.flatnonzero(found >= 0).tolist():
                lenders[i] = donor, int(found[i])
    return lenders


class EmbeddingWriter:
    def __init__(self, draft: Draft, recipe: Recipe, detail: Detail) -> None:
        self._draft, self._recipe, self._detail = draft, recipe, detail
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
        if self._recipe.calibration_file:
            self._draft.append("calibration", np.frombuffer(self._recipe.calibration_file, np.uint8))
        model, precision = asdict(self._recipe.model), self._detail.precision
        return {"sequences": sequences, "model": model, "precision": precision, "imported": imported}
