"""Fit the vector head. No labels are used: supervised heads did no better on held-out folds."""

from collections.abc import Sequence

import numpy as np

from plmdb.models.heads import Floats, VectorHead, unit
from plmdb.training.corpus import principal_axes

WIDTH = 256
WINDOW = 100
_WINDOW_SCALE = 0.9
_WHITENING = 0.4  # 1 would whiten fully


def fit_vector_head(pooled: Sequence[tuple[Floats, Floats]]) -> VectorHead:
    """`pooled` holds what `pool` gives for each protein."""
    wholes = np.stack([means[0] for means, _ in pooled])
    middles = np.stack([means[(len(means) + 1) // 2 % len(means)] for means, _ in pooled])
    samples = np.concatenate([wholes, middles])
    centre, spread = samples.mean(axis=0), samples.std(axis=0) + 1e-6
    deviations, axes = principal_axes((samples - centre) / spread, WIDTH)
    projection = axes / deviations**_WHITENING / spread[:, None]
    background = (unit((samples - centre) @ projection) ** 2).mean(axis=0)
    usual_weight = float(np.median([weights[0] for _, weights in pooled]))
    return VectorHead(centre, projection, background, WINDOW, _WINDOW_SCALE, usual_weight)
