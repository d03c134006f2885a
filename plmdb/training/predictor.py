"""Train an SS-predictor on TM-scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from plmdb.models.heads import Floats, unit
from plmdb.models.predictor import PairPredictor, length_features, pair_features
from plmdb.readers.tmscores import TmPair
from plmdb.training.corpus import principal_axes

_COMPONENTS = 128
_RANK = 5
_HIDDEN = 24
_NOISE = 0.4  # added to the components: with so few structures, the network would learn them by heart
_STEPS = 2000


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
    if not kind.endswith(" mean"):  # calibrated vectors are scaled as they should be
        spread[:] = 1
    directions = unit((vectors - centre) / spread)
    deviations, axes = principal_axes(directions, _COMPONENTS)
    components = torch.from_numpy(directions @ axes / deviations[0])
    cosines = np.array([directions[a] @ directions[b] for a, b in zip(first, second, strict=True)])
    scalars, longer = map(torch.from_numpy, length_features(cosines, lengths[first], lengths[second]))

    torch.manual_seed(0)
    mixture = torch.nn.Parameter(0.5 * torch.eye(len(deviations), _RANK))
    hidden, output = torch.nn.Linear(3 + 3 * _RANK, _HIDDEN), torch.nn.Linear(_HIDDEN, 1)
    groups: Any = [{"params": [*hidden.parameters(), *output.parameters()]}, {"params": [mixture], "lr": 3e-3}]
    optimiser = torch.optim.AdamW(groups, 1e-2, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
    for _ in range(_STEPS):
        batch = torch.randint(len(truth), (256,))
        sides = (components[side[batch.numpy()]] for side in (first, second))
        projected = ((own + _NOISE * torch.randn_like(own)) @ mixture for own in sides)
        features = torch.cat(pair_features(scalars[batch], longer[batch], *projected), dim=1)
        predicted = output(hidden(features).relu()).sigmoid()[:, 0]
        optimiser.zero_grad()
        torch.nn.functional.smooth_l1_loss(predicted, truth[batch], beta=0.02).backward()
        optimiser.step()
        schedule.step()
    mixed, weight, bias, last = (t.detach().numpy() for t in (mixture, hidden.weight.T, hidden.bias, output.weight[0]))
    return PairPredictor(kind, centre, spread, axes / deviations[0] @ mixed, weight, bias, last, output.bias.item())
