"""A cheap look at a pair of long proteins: align only around their best pair of windows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.checked import spans
from plmdb.scoring.alignment import Residues, Scoring
from plmdb.scoring.neighbours import Vectors

CROP = 160


def _best_windows(query: Vectors, targets: Vectors, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where the best pair lies along the query and along each target, from 0 to 1."""
    counts = np.diff(targets.offsets[np.stack([rows, rows + 1])], axis=0)[0]
    windows, own = np.maximum(counts - 1, 1), slice(min(1, len(query.values) - 1), None)  # a short protein is its own
    at = spans(targets.offsets[rows] + (counts > 1), windows)
    products = targets.values[at].astype(np.float32) @ query.values[own].astype(np.float32).T  # exact
    scores = products * query.scales[own] * targets.scales[at, None]
    firsts = windows.cumsum() - windows
    best = np.lexsort((-scores.max(axis=1), np.repeat(np.arange(len(rows)), windows)))[firsts]
    return scores[best].argmax(axis=1) / max(scores.shape[1] - 1, 1), (best - firsts) / np.maximum(windows - 1, 1)


def _crop_starts(places: NDArray[Any], lengths: Any, window: int) -> NDArray[np.int64]:
    centred = places * (lengths - window) + (window - CROP) / 2
    return np.clip(centred, 0, np.maximum(lengths - CROP, 0)).astype(np.int64)


def crop_scores(
    scoring: Scoring,
    window: int,
    query: tuple[Residues, Vectors],
    targets: tuple[Residues, Vectors],
    rows: NDArray[Any],
    offsets: NDArray[Any],
) -> NDArray[np.int64]:
    lengths, scores = offsets[rows + 1] - offsets[rows], np.zeros(len(rows), np.int64)
    own_places, places = _best_windows(query[1], targets[1], rows.astype(np.int64))
    own_starts = _crop_starts(own_places, len(query[0].letters), window)
    starts = offsets[rows] + _crop_starts(places, lengths, window)
    for start in np.unique(own_starts).tolist():
        alike = own_starts == start
        aligner = scoring.aligner(query[0].part(start, start + CROP))
        scores[alike] = aligner.scores(targets[0], starts[alike], lengths[alike].clip(max=CROP))
    return scores
