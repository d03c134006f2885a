"""A cheap look at a pair of long proteins: align only around their best pair of windows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.scoring.alignment import Proteins, Residues, Scoring
from plmdb.scoring.neighbours import Vectors
from plmdb.storage.checked import spans

CROP = 160


def best_windows(query: Vectors, targets: Vectors, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where the best pair lies along the query and along each target, from 0 to 1."""
    rows = rows.astype(np.int64)
    counts = np.diff(targets.offsets[np.stack([rows, rows + 1])], axis=0)[0]
    windows, query_windows = (
        np.maximum(counts - 1, 1),
        slice(min(1, len(query.values) - 1), None),
    )  # a short protein is its own
    at = spans(targets.offsets[rows] + (counts > 1), windows)
    products = targets.values[at].astype(np.float32) @ query.values[query_windows].astype(np.float32).T  # exact
    scores = products * query.scales[query_windows] * targets.scales[at, None]
    firsts = windows.cumsum() - windows
    best = np.lexsort((-scores.max(axis=1), np.repeat(np.arange(len(rows)), windows)))[firsts]
    return scores[best].argmax(axis=1) / max(scores.shape[1] - 1, 1), (best - firsts) / np.maximum(windows - 1, 1)


def _crop_starts(places: NDArray[Any], lengths: Any, window: int) -> NDArray[np.int64]:
    centred = places * (lengths - window) + (window - CROP) / 2
    return np.clip(centred, 0, np.maximum(lengths - CROP, 0)).astype(np.int64)


def crop_scores(
    scoring: Scoring,
    window: int,
    query: Residues,
    targets: Proteins,
    along_query: NDArray[Any],
    along_target: NDArray[Any],
) -> NDArray[np.int64]:
    """Around the places that `best_windows` gives."""
    scores, query_starts = (
        np.zeros(len(targets.starts), np.int64),
        _crop_starts(along_query, len(query.letters), window),
    )
    starts = targets.starts + _crop_starts(along_target, targets.lengths, window)
    crops = Proteins(targets.residues, starts, targets.lengths.clip(max=CROP))
    for start in np.unique(query_starts).tolist():
        alike = query_starts == start
        scores[alike] = scoring.aligner(query.part(start, start + CROP)).scores(*crops.take(alike))
    return scores
