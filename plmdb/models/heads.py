"""From a protein's hidden states to what a database stores: residue codes and vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.products import SIGNED_LIMIT
from plmdb.scoring.neighbours import Vectors

Floats = NDArray[np.float32]
CODE_NORM = 127  # the length of a code of weight 1


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def sigmoid(x: Floats) -> Any:
    return 0.5 + 0.5 * np.tanh(x / 2)


def quantised_codes(codes: Floats) -> NDArray[np.int8]:
    return np.rint(codes * CODE_NORM).clip(-SIGNED_LIMIT, SIGNED_LIMIT).astype(np.int8)


@dataclass(frozen=True)
class CodeHead:
    """A linear map to a direction and a weight. The weight silences what unrelated proteins share."""

    projection: Floats  # [layer * feature, code + 1]
    bias: Floats

    @property
    def width(self) -> int:
        return len(self.bias) - 1

    def __call__(self, normed: Floats) -> tuple[NDArray[np.int8], Floats]:
        projected = normed.reshape(len(normed), -1) @ self.projection + self.bias
        weights = sigmoid(projected[:, -1])
        return quantised_codes(unit(projected[:, :-1]) * weights[:, None]), weights


def pool(states: Floats, weights: Floats, window: int) -> tuple[Floats, Floats]:
    """The weighted means of the protein and of its half-overlapping windows, and their mean weights."""
    length = len(states)
    count = 0 if 3 * length <= 4 * window else round(2 * length / window) - 1
    parts = [slice(0, length), *(slice(s, s + window) for s in np.linspace(0, length - window, count).astype(int))]
    weights = weights + np.float32(1e-3)
    means = np.stack([weights[part] @ states[part] / weights[part].sum() for part in parts])
    return means, np.array([weights[part].mean() for part in parts])


@dataclass(frozen=True)
class VectorHead:
    """Whitens means, and scales them so that their products are z-scores against unrelated proteins."""

    centre: Floats
    projection: Floats
    background: Floats  # the mean square of each component of the training proteins' unit vectors
    window: int
    window_scale: float  # long proteins get many tries, so a window must match better than a whole
    usual_weight: float

    @property
    def width(self) -> int:
        return len(self.background)

    def vectors(self, means: Floats, weights: Floats) -> Vectors:
        directions = unit((means - self.centre) @ self.projection)
        variances = np.maximum(directions**2 @ self.background, 1e-12)
        scales = self.window_scale * np.minimum(weights / self.usual_weight, 1)
        scales[0] = 1  # a protein made of nothing but repeats must still find its copies
        return Vectors.quantised(directions * (scales / variances**0.25)[:, None], np.array([0, len(means)]))

    def __call__(self, states: Floats, weights: Floats) -> Vectors:
        return self.vectors(*pool(states, weights, self.window))
