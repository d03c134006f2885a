"""Blend a query with its confident hits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.products import SIGNED_LIMIT
from plmdb.scoring.alignment import Traces
from plmdb.scoring.neighbours import Vectors

# Averaging shortens codes and vectors. Restoring all of the length would inflate chance scores.
RESTORED = 0.5


def member_weights(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Near copies share one vote."""
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return 1 / ((directions @ directions.T).clip(0) ** 8).sum(axis=1).clip(1)


def profile_codes(
    query: NDArray[np.int8], targets: NDArray[np.int8], starts: NDArray[Any], traces: Traces, weights: NDArray[Any]
) -> NDArray[np.int8]:
    """`weights` are the query's and then each hit's. A hit adds only the residues that it aligns."""
    hit, positions, residues = traces.paired_positions(0, starts)
    sums, totals = query * np.float32(weights[0]), np.full(len(query), weights[0], np.float32)
    for number, weight in enumerate(weights[1:]):
        span = slice(*hit.searchsorted([number, number + 1]))
        sums[positions[span]] += np.float32(weight) * targets[residues[span]]
        totals[positions[span]] += weight
    means = sums / totals[:, None]
    shrinkage = np.linalg.norm(means, axis=1).clip(1) / np.linalg.norm(query.astype(np.float32), axis=1).clip(1)
    return np.rint(means / shrinkage[:, None] ** RESTORED).clip(-SIGNED_LIMIT, SIGNED_LIMIT).astype(np.int8)


def profile_vectors(
    query: Vectors, members: NDArray[np.float32], weights: NDArray[Any], rescaled: Callable[[Any], Any]
) -> Vectors:
    """The query's windows stay. Its whole-protein vector becomes the members' mean."""
    vectors, mean = query.values * query.scales[:, None], weights @ members / weights.sum()
    vectors[0] = mean * (np.linalg.norm(rescaled(mean)) / np.maximum(np.linalg.norm(mean), 1e-12)) ** RESTORED
    return Vectors.quantised(vectors, query.offsets)
