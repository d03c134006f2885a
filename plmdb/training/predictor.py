"""Train an SS-predictor on TM-scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from plmdb.exchange.tmscores import TmPair
from plmdb.models.predictor import PairPredictor, pair_features
from plmdb.models.representation import Floats, unit
from plmdb.training.corpus import principal_axes

_RANK = 16
_HIDDEN = 32
_STEPS = 2500


def indexed_pairs(pairs: Sequence[TmPair], rows: Mapping[str, int]) -> tuple[NDArray[np.int64], Floats]:
    """The rows, as [pair, 2], and the scores of the pairs whose proteins are both known."""
    known = [pair for pair in pairs if pair.first in rows and pair.second in rows]
    indices = np.array([(rows[pair.first], rows[pair.second]) for pair in known], np.int64).reshape(-1, 2)
    return indices, np.array([pair.score for pair in known], np.float32)


def train_predictor(
    kind: str, vectors: Floats, lengths: NDArray[Any], pairs: NDArray[np.int64], scores: Floats
) -> PairPredictor:
    # Tables of TM-scores rarely hold close homologs; a protein against itself anchors that end.
    selves = np.unique(pairs)[::3]
    first, second = np.concatenate([pairs, np.stack([selves, selves], axis=1)]).T
    truth = torch.from_numpy(np.r_[scores, np.ones(len(selves), np.float32)])

    centre, spread = vectors.mean(axis=0), vectors.std(axis=0) + 1e-6
    directions = unit((vectors - centre) / spread)
    deviations, axes = principal_axes(directions, _RANK)
    projection = 0.5 * axes / deviations[0]
    cosines = np.concatenate([
        np.einsum("ij,ij->i", directions[a], directions[b])
        for a, b in zip(*(np.array_split(side, len(side) // 10_000 + 1) for side in (first, second)), strict=True)
    ])  # fmt: skip
    projected = directions @ projection
    features = torch.from_numpy(
        pair_features(cosines, projected[first], projected[second], lengths[first], lengths[second])
    )

    torch.manual_seed(0)
    hidden, output = torch.nn.Linear(features.shape[1], _HIDDEN), torch.nn.Linear(_HIDDEN, 1)
    optimiser = torch.optim.AdamW([*hidden.parameters(), *output.parameters()], 1e-2, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
    for _ in range(_STEPS):
        batch = torch.randint(len(truth), (512,))
        predicted = output(hidden(features[batch]).relu()).sigmoid()[:, 0]
        optimiser.zero_grad()
        torch.nn.functional.smooth_l1_loss(predicted, truth[batch], beta=0.02).backward()
        optimiser.step()
        schedule.step()
    weights = [tensor.detach().numpy() for tensor in (hidden.weight.T, hidden.bias, output.weight[0])]
    return PairPredictor(kind, centre, spread, projection, *weights, output.bias.item())  # type: ignore[call-arg,arg-type]
