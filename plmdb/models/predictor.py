"""SS-predictors: the TM-score of two proteins from their vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.models import records
from plmdb.models.checkpoints import load_torch_file
from plmdb.models.representation import Floats, sigmoid, unit

Product = Callable[[Any, Any], Any]  # of two matrices, on the CPU or a GPU


class Predictor(Protocol):
    @property
    def width(self) -> int: ...

    def __call__(
        self, queries: Floats, query_lengths: NDArray[Any], targets: Floats, lengths: NDArray[Any], product: Product
    ) -> Floats:
        """TM-scores as [query, target]."""


@dataclass(frozen=True)
class BilinearPredictor:
    """PLMSearch's: sigmoid((W q + b) . t)."""

    weight: Floats
    bias: Floats

    @property
    def width(self) -> int:
        return len(self.bias)

    def __call__(
        self, queries: Floats, query_lengths: NDArray[Any], targets: Floats, lengths: NDArray[Any], product: Product
    ) -> Floats:
        return sigmoid(product(queries @ self.weight.T + self.bias, targets.T))


def length_features(cosines: Any, lengths: Any, other_lengths: Any) -> tuple[Floats, Floats]:
    """The features that need no projection, as [pair, 3], and how much longer the second protein is."""
    a, b = np.log(np.clip(lengths, 20, 600) / 150), np.log(np.clip(other_lengths, 20, 600) / 150)
    scalars = np.stack(np.broadcast_arrays(4 * cosines, a + b, 2 * np.abs(a - b)), axis=1, dtype=np.float32)
    return scalars, np.tanh(b - a).astype(np.float32)[:, None]


def pair_features(scalars: Any, longer: Any, first: Any, second: Any) -> list[Any]:
    """The same whichever protein comes first. `first` and `second` are projected vectors, in numpy or torch."""
    return [scalars, first * second, first + second, (second - first) * longer]


@dataclass(frozen=True)
class PairPredictor:
    """Ours: a small network over the cosine, the lengths and a few learned directions of each vector."""

    vectors: str  # the kind of vector that it was trained on
    centre: Floats
    spread: Floats
    projection: Floats
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: float

    @property
    def width(self) -> int:
        return len(self.centre)

    def __call__(
        self, queries: Floats, query_lengths: NDArray[Any], targets: Floats, lengths: NDArray[Any], product: Product
    ) -> Floats:
        own, others = (unit((vectors - self.centre) / self.spread) for vectors in (queries, targets))
        projected = product(others, self.projection)
        logits = []
        for cosines, first, length in zip(product(own, others.T), own @ self.projection, query_lengths, strict=True):
            features = np.hstack(pair_features(*length_features(cosines, length, lengths), first, projected))
            logits.append(np.maximum(features @ self.hidden + self.hidden_bias, 0) @ self.output)
        return sigmoid(np.stack(logits) + self.output_bias)


def read_predictor(path: Path) -> PairPredictor | BilinearPredictor:
    """A file from `plmdb trainpredictor`, or the checkpoint that PLMSearch's authors published."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        return records.from_bytes(PairPredictor, path.read_bytes(), path)
    try:
        tensors = {name.removeprefix("module."): tensor for name, tensor in load_torch_file(path).items()}
        weight, bias = (tensors[f"projection_linear.{name}"].detach().float().numpy() for name in ("weight", "bias"))
        if weight.shape != 2 * bias.shape:
            raise KeyError
    except (KeyError, AttributeError) as error:
        raise PlmdbError(f"{path}: not an SS-predictor; it needs projection_linear.weight and .bias") from error
    return BilinearPredictor(weight, bias)
