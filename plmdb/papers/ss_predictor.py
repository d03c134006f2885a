"""PLMSearch's SS-predictor, from the checkpoint that its authors published."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.encoders.checkpoints import load_torch_file
from plmdb.errors import PlmdbError
from plmdb.models import records
from plmdb.models.heads import Floats, sigmoid
from plmdb.models.predictor import PairPredictor, Product

_SURE_COSINE = 0.995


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


def plmsearch_similarity(cosines: Floats, tm_scores: Floats) -> Floats:
    return np.where(cosines > _SURE_COSINE, cosines, cosines * tm_scores)
