"""A model's calibration: all that turns its hidden states into codes, vectors and E-values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.models import records
from plmdb.models.catalogue import NAMED_MODELS, Model
from plmdb.models.predictor import PairPredictor
from plmdb.models.representation import CODE_NORM, CodeHead, Floats, VectorHead
from plmdb.scoring.alignment import Residues, Scoring
from plmdb.scoring.significance import PairModel, Tail, VectorFloor

VERSION = 1
SHIPPED = Path(__file__).parent / "calibrations"


@dataclass(frozen=True)
class Heads:
    codes: CodeHead
    vectors: VectorHead
    scoring: Scoring

    def repetitiveness(self, own: Residues) -> float:
        """A protein's score against its own reverse, in perfect matches."""
        scores = self.scoring.aligner(own).scores(own.reversed(), np.array([0]), np.array([len(own.letters)]))
        return scores[0] / CODE_NORM**2

    def __call__(self, sequence: bytes, normed: Floats) -> dict[str, NDArray[Any]]:
        """One protein's part of each array of an embedding layer."""
        codes, weights = self.codes(normed)
        vectors = self.vectors(normed[:, -1], weights)
        repetitiveness = self.repetitiveness(Residues(np.frombuffer(sequence, np.uint8), codes))
        traits = np.array([[repetitiveness, weights.mean()]], np.float32)
        return {"codes": codes, "vectors": vectors.values, "vector_scales": vectors.scales, "traits": traits}


@dataclass(frozen=True)
class Significance:
    pair_model: PairModel
    tail: Tail
    floor: VectorFloor


@dataclass(frozen=True)
class Calibration:
    version: int
    weights: str  # the digest of the model that it was fitted for
    provenance: str
    layers: NDArray[np.int64]
    heads: Heads
    significance: Significance
    predictor: PairPredictor
    mean_predictor: PairPredictor  # for last-layer means, which the presets use


def read_calibration(data: bytes, where: object) -> Calibration:
    calibration = records.from_bytes(Calibration, data, where)
    if calibration.version > VERSION:
        raise PlmdbError(f"{where}: calibration version {calibration.version} is newer than this plmdb; upgrade plmdb")
    return calibration


def shipped_calibration(model: Model) -> Path | None:
    named = NAMED_MODELS.get(model.name)
    path = SHIPPED / f"{model.name}.safetensors"
    return path if named and named.weights == model.weights and path.exists() else None
