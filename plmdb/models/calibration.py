"""A model's calibration: all that turns its hidden states into codes, vectors and E-values."""

from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.models import records
from plmdb.models.heads import CODE_NORM, CodeHead, Floats, VectorHead
from plmdb.models.predictor import PairPredictor
from plmdb.models.significance import PairModel, Tail, Traits, VectorFloor, context, evidence
from plmdb.models.space import CodeSpace, repetitiveness
from plmdb.scoring.alignment import Residues, Scoring
from plmdb.storage.digests import fingerprint

VERSION = 1
SHIPPED = Path(__file__).parent / "calibrations"
IN_MODEL_FOLDER = "calibration.safetensors"


@dataclass(frozen=True)
class Heads:
    codes: CodeHead
    vectors: VectorHead
    scoring: Scoring

    def __call__(self, sequence: bytes, normed: Floats) -> dict[str, NDArray[Any]]:
        """One protein's part of each array of an embedding layer."""
        codes, weights = self.codes(normed)
        vectors = self.vectors(normed[:, -1], weights)
        against_reverse = repetitiveness(self.scoring, Residues(np.frombuffer(sequence, np.uint8), codes))
        traits = np.array([[against_reverse, weights.mean()]], np.float32)
        return {"codes": codes, "vectors": vectors.values, "vector_scales": vectors.scales, "traits": traits}


@dataclass(frozen=True)
class Significance:
    pair_model: PairModel
    tail: Tail
    floor: VectorFloor


@dataclass(frozen=True)
class Teaching:
    """Of a student, whose heads write into the code space of its teacher."""

    teacher: str  # the name of that model, which embeds the queries unless another is asked for
    space: str
    significance: Significance  # where one side is the teacher's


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
    teaching: Teaching | None = None

    @cached_property
    def space(self) -> CodeSpace:
        if self.teaching:
            name = self.teaching.space
        else:
            heads = xxhash.xxh3_128_hexdigest(records.to_bytes(self.heads))
            name = fingerprint(self.weights, self.layers.tolist(), heads)
        return CodeSpace(name, self.heads.scoring, self.heads.vectors.window, self.heads.vectors.background)


def first_look_between(query: Calibration, target: Calibration) -> Significance:
    """Of two calibrations of one space. Two students err alike, so their unrelated pairs score higher."""
    if bool(query.teaching) == bool(target.teaching):
        return target.significance
    teaching = query.teaching or target.teaching
    assert teaching
    return teaching.significance


def _is_usable(calibration: Calibration, significance: Significance) -> bool:
    """A database brings its own calibration. What reaches a kernel is bounded, and the rest is tried out."""
    heads, layers = calibration.heads, calibration.layers
    scoring, widths = heads.scoring, (heads.codes.width, heads.vectors.width)
    if not (
        all(0 < width <= 4096 and width % 4 == 0 for width in widths)
        and all(0 <= cost <= 2 * CODE_NORM**2 for cost in astuple(scoring))
        and 0 < scoring.gap_extend <= scoring.gap_open
        and heads.vectors.window >= 10
        and heads.vectors.usual_weight > 0
        and layers.dtype.kind == "i"
        and len(set(layers.tolist())) == len(layers) == (layers > 0).sum()
    ):
        return False
    states, one = np.ones((2, len(layers), len(heads.vectors.centre)), np.float32), np.ones(1)
    codes, weights = heads.codes(states)
    vectors, traits = heads.vectors(states[:, -1], weights), Traits(one, one, one)
    log_odds = significance.pair_model(evidence(one, np.ones((1, 2), np.float32)), context(traits, traits))
    significance.floor(0.0)
    outcomes = [codes[0], vectors.values[0], significance.tail(log_odds)]
    for predictor, sample in (
        (calibration.predictor, vectors.whole(np.array([0]))),
        (calibration.mean_predictor, states[0, :1]),
    ):
        outcomes.append(predictor(sample, one, sample, one, np.matmul)[0])
    return [outcome.shape for outcome in outcomes] == [(size,) for size in (*widths, 1, 1, 1)]


@lru_cache(8)
def read_calibration(data: bytes, where: object) -> Calibration:
    calibration = records.from_bytes(Calibration, data, where)
    if calibration.version > VERSION:
        raise PlmdbError(f"{where}: calibration version {calibration.version} is newer than this plmdb; upgrade plmdb")
    with suppress(ValueError, TypeError, IndexError), np.errstate(all="ignore"):
        with_teacher = [calibration.teaching.significance] if calibration.teaching else []
        if all(_is_usable(calibration, own) for own in (calibration.significance, *with_teacher)):
            return calibration
    raise PlmdbError(f"{where}: its parts do not fit together; make it again with plmdb calibrate")
