"""SS-predictors: the TM-score of two proteins from their vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.models.heads import Floats, sigmoid, unit

Product = Callable[[Any, Any], Any]  # of two matrices, on the CPU or a GPU


class Predictor(Protocol):
    @property
    def width(self) -> int: ...

    def __call__(
        self, queries: Floats, query_lengths: NDArray[Any], targets: Floats, lengths: NDArray[Any], product: Product
    ) -> Floats:
        """TM-scores as [query, target]."""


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
        query_units, target_units = (unit((vectors - self.centre) / self.spread) for vectors in (queries, targets))
        projected = product(target_units, self.projection)
        logits = []
        for cosines, first, length in zip(
            product(query_units, target_units.T), query_units @ self.projection, query_lengths, strict=True
        ):
            features = np.hstack(pair_features(*length_features(cosines, length, lengths), first, projected))
            logits.append(np.maximum(features @ self.hidden + self.hidden_bias, 0) @ self.output)
        return sigmoid(np.stack(logits) + self.output_bias)
