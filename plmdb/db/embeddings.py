"""Embedding layers: a calibrated one holds codes and vectors, a mean one last-layer means."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.db.layer import Layer, StrPath, fingerprint, intact_layer, layer_names, open_layer
from plmdb.db.sequences import Sequences
from plmdb.db.writer import Draft
from plmdb.errors import PlmdbError
from plmdb.models.calibration import Calibration, read_calibration
from plmdb.models.catalogue import Model
from plmdb.options import Precision, Representation
from plmdb.scoring.neighbours import Vectors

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
_CHECKPOINT_SECONDS = 5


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


def _protein(names: Iterable[str], read: Callable[[str, int, int], NDArray[Any]], row: int) -> Arrays:
    def bounds(offsets: str | None) -> Any:
        return read(offsets, row, row + 2) if offsets else (row, row + 1)

    return {name: read(name, *bounds(_DIVIDED_BY[name])) for name in names if name in _DIVIDED_BY}


@dataclass(frozen=True)
class Embedding:
    layer: Layer

    @classmethod
    def all_of(cls, database: StrPath) -> list["Embedding"]:
        """Stale layers too: they still spare embedding the proteins that they hold."""
        return [cls(open_layer(database, name)) for name in layer_names(database, PREFIX)]

    @classmethod
    def readable(cls, database: StrPath) -> list["Embedding"]:
        try:
            return cls.all_of(database)
        except PlmdbError:
            return []

    @classmethod
    def intact(cls, database: StrPath, prefix: str = PREFIX) -> list["Embedding"]:
        """Those whose checksums are right."""
        return [cls(layer) for name in layer_names(database, prefix) if (layer := intact_layer(database, name))]

    @cached_property
    def recipe(self) -> Recipe:
        calibration = self.layer.verified("calibration").tobytes() if "calibration" in self.layer.arrays else b""
        return Recipe(Model(**self.layer.manifest["model"]), calibration)

    def belongs_to(self, sequences: Sequences) -> bool:
        return bool(self.layer.manifest["sequences"] == sequences.content)

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.layer["vectors"], self.layer["vector_scales"], self.layer["vector_offsets"])

    def whole(self, rows: Any) -> NDArray[np.float32]:
        """One vector for each protein."""
        return self.vectors.whole(rows) if "vectors" in self.layer.arrays else self.layer["means"][rows]

    @property
    def has_residue_states(self) -> bool:
        return "residue_states" in self.layer.arrays

    def suffices(self, precision: Precision, residue_states: bool) -> bool:
        return self.layer.manifest["precision"] in (precision, "float32") and self.has_residue_states >= residue_states

    def protein(self, row: int) -> Arrays:
        return _protein(self.layer.arrays, lambda name, start, stop: self.layer[name][start:stop], row)

    def rows_of(self, digests: NDArray[np.bytes_]) -> NDArray[np.int64]:
        """A row that holds each sequence, or -1."""
        own, order = self.layer["digests"], self.layer["digest_order"]
        rows = order.take(own.searchsorted(digests, sorter=order), mode="clip")
        return np.where(own[rows] == digests, rows, -1)


class EmbeddingWriter:
    """Takes the proteins in row order. Continues after `len(self)` rows if a run was cut short."""

    def __init__(self, draft: Draft, sequences: Sequences, recipe: Recipe, **facts: Any) -> None:
        self._draft, self._sequences, self._recipe, self._facts = draft, sequences, recipe, facts
        self._identity = embedding_fingerprint(sequences, recipe, **facts)
        self._saved = time.monotonic()
        if not draft.resume(self._identity):
            for name in ("offsets", "vector_offsets")[: 2 if recipe.calibration_file else 1]:
                draft.append(name, np.zeros(1, np.int64))

    def __len__(self) -> int:
        return self._draft.rows["offsets"] - 1

    def protein(self, row: int) -> Arrays:
        return _protein(self._draft.rows, self._draft.read, row)

    def add(self, protein: Arrays) -> None:
        for name, array in protein.items():
            if array.shape[1:] != self._draft.row_shapes.get(name, array.shape[1:]):
                raise PlmdbError(
                    f"{self._draft.database}: vectors of {array.shape[1]} and of {self._draft.row_shapes[name][0]} "
                    "values cannot be mixed; name the model that made them with --model"
                )
            self._draft.append(name, array)
        self._draft.append("offsets", self._sequences.offsets[len(self) + 1 : len(self) + 2])
        if "vectors" in protein:
            self._draft.append("vector_offsets", np.array([self._draft.rows["vectors"]]))
        if time.monotonic() - self._saved > _CHECKPOINT_SECONDS:
            self._draft.checkpoint(self._identity)
            self._saved = time.monotonic()

    def commit(self) -> None:
        for name in ("digests", "digest_order"):
            self._draft.append(name, self._sequences.layer[name])
        if self._recipe.calibration_file:
            self._draft.append("calibration", np.frombuffer(self._recipe.calibration_file, np.uint8))
        self._draft.commit(
            self._identity, sequences=self._sequences.content, model=asdict(self._recipe.model), **self._facts
        )


def embedding_fingerprint(sequences: Sequences, recipe: Recipe, **facts: Any) -> str:
    model = recipe.model.weights or recipe.model.name
    return fingerprint(sequences.content, model, xxhash.xxh3_128_hexdigest(recipe.calibration_file), facts)
