"""An encoder: a model, and what is made of its hidden states."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash
from numpy.typing import NDArray

from plmdb.encoders.files import Model
from plmdb.encoders.registry import same_model, shipped_calibration
from plmdb.errors import PlmdbError
from plmdb.models.calibration import Calibration, read_calibration
from plmdb.models.space import CodeSpace
from plmdb.options import Representation, StrPath

Arrays = dict[str, NDArray[Any]]  # one protein's part of each array of an embedding layer


@dataclass(frozen=True)
class Encoder:
    """With a calibration it writes codes and vectors into a code space. Without one it gives last-layer means."""

    model: Model
    calibration_file: bytes = field(default=b"", repr=False)

    @classmethod
    def new(cls, model: Model, representation: Representation | None, calibration: StrPath | None = None) -> "Encoder":
        """Calibrated if there is a calibration, unless means are asked for."""
        path = Path(calibration) if calibration else shipped_calibration(model)
        if representation == "calibrated" and not path:
            raise PlmdbError(
                f"{model.name} has no calibration; make one with plmdb calibrate, or use --representation mean"
            )
        if representation == "mean" or not path:
            return cls(model)
        if read_calibration(content := path.read_bytes(), path).weights != model.weights:
            raise PlmdbError(f"{path}: this calibration is not for {model.name}; give its model with --model")
        return cls(model, content)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibration_file)

    @property
    def representation(self) -> Representation:
        return "calibrated" if self.is_calibrated else "mean"

    @property
    def vector_kind(self) -> str:
        """Tells an SS-predictor whether these are the vectors that it was trained on."""
        calibrated = f"calibration {xxhash.xxh3_64_hexdigest(self.calibration_file)}"
        return f"{self.model.name} {calibrated if self.is_calibrated else 'mean'}"

    @cached_property
    def calibration(self) -> Calibration:
        return read_calibration(self.calibration_file, f"the calibration of {self.model.name}")

    @property
    def space(self) -> CodeSpace:
        return self.calibration.space

    def same_as(self, other: "Encoder") -> bool:
        """Whether the two give the same arrays, so that one's proteins can be copied for the other."""
        return same_model(self.model, other.model) and self.calibration_file == other.calibration_file

    def comparable_with(self, other: "Encoder") -> bool:
        if self.same_as(other):
            return True
        is_shared = self.is_calibrated and other.is_calibrated and self.space == other.space
        # A space is named after the layers of its first model, so other input embeddings would pass as that model.
        return is_shared and (self.model.weights != other.model.weights or same_model(self.model, other.model))

    def with_weights_from(self, model: Model | None) -> "Encoder":
        """The same encoder, loaded from `model` if that is another copy of its weights."""
        return replace(self, model=model) if model and model.weights and same_model(model, self.model) else self

    def __str__(self) -> str:
        return self.model.name if self.is_calibrated else f"{self.model.name} (last-layer means)"
