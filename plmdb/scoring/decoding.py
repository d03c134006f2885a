"""From a best-scoring path to the alignment that is shown: trim it, and decode the posterior around it."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.background import contrast_codes
from plmdb.kernels.paths import ColumnScoring, Trimming, score_paths, trim_paths
from plmdb.kernels.posterior import Band, BandedQuery, Decoding, decode_targets
from plmdb.kernels.products import product_excess
from plmdb.kernels.simd import LANES
from plmdb.kernels.traceback import QUERY_ONLY
from plmdb.scoring.alignment import Paths, Proteins
from plmdb.storage.checked import frozen

_CONTRAST_REACH = 10
_BYTES_PER_POSITION = 900  # 41 cells of 21 bytes, and where they lie
_reused = threading.local()


class PathScores(NamedTuple):
    pairs: NDArray[np.int64]
    of_pairs: NDArray[np.int64]
    with_gaps: NDArray[np.int64]
    best_segment: NDArray[np.int64]


class Decoded(NamedTuple):
    paths: Paths
    confidence: NDArray[np.uint8] = np.zeros(0, np.uint8)  # of each pair of residues on the paths, out of 255


def contrasted(codes: NDArray[np.int8]) -> NDArray[np.int8]:
    """Codes without what a residue shares with its neighbours: that tells of homology, but not of where it lies."""
    out = np.empty(codes.shape, np.int8)
    contrast_codes(frozen(codes), _CONTRAST_REACH, np.zeros(codes.shape[1], np.int64), out)
    return out


def _arrays(targets: Proteins) -> tuple[NDArray[Any], ...]:
    """Codes, letters and starts, for a kernel."""
    (letters, codes), starts, _ = targets.loaded()
    return codes, letters, starts


def _columns(scoring: ColumnScoring, targets: Proteins) -> NDArray[np.int32]:
    return np.empty((2, len(scoring.codes) + targets.lengths.max(initial=0)), np.int32)


def path_scores(scoring: ColumnScoring, targets: Proteins, paths: Paths) -> PathScores:
    out = np.zeros((len(paths.rows), 4), np.int64)
    score_paths(scoring, *_arrays(targets), *paths, _columns(scoring, targets), out)
    return PathScores(*out.T)


def trimmed(scoring: ColumnScoring, trimming: Trimming, targets: Proteins, paths: Paths) -> Paths:
    rows, steps = paths.rows.copy(), paths.steps.copy()
    trim_paths(scoring, trimming, *_arrays(targets), rows, steps, _columns(scoring, targets))
    return Paths(rows, steps[: rows[:, -1].sum()])


def band_bytes(target_length: int) -> int:
    """About what decoding a long pair needs."""
    return _BYTES_PER_POSITION * target_length


def _band(query_length: int, target_length: int, margin: int) -> Band:
    """A gap along the query widens its column, so all of them together add at most the query's length."""
    cells = target_length * (2 * margin + 1) + query_length + LANES
    band: Band | None = getattr(_reused, "band", None)
    if (
        not band
        or len(band.odds) < cells
        or len(band.first) <= target_length
        or band.column.shape[1] < query_length + 2
    ):
        band = _reused.band = Band(
            low=np.zeros(2 * target_length, np.int64),
            high=np.zeros(2 * target_length, np.int64),
            first=np.zeros(2 * target_length + 1, np.int64),
            scales=np.zeros((2, 2 * target_length), np.int64),
            odds=np.zeros(2 * cells, np.float32),
            incoming=np.zeros((2, 2 * cells)),
            moves=np.zeros(2 * cells, np.uint8),
            column=np.zeros((3, 2 * query_length + 2)),
        )
    return band


def decoded(
    codes: NDArray[np.int8], profile: NDArray[np.int32], decoding: Decoding, targets: Proteins, guides: Paths
) -> Decoded:
    """`codes` and `profile` are the query's. The paths have no scores."""
    (length, width), count = codes.shape, len(guides.rows)
    words, padded = (np.zeros((rows, length + LANES), np.int32) for rows in (width // 4, len(profile)))
    words[:, :length] = np.ascontiguousarray(codes).view(np.int32).T
    padded[:, :length] = profile - product_excess(codes.sum(axis=1, dtype=np.int32))
    lengths = np.array(targets.lengths, np.int64)
    rows, steps = np.zeros((count, 6), np.int64), np.empty(count * length + lengths.sum(), np.uint32)
    confidence = np.empty(count * length, np.uint8)
    band = _band(length, int(lengths.max(initial=1)), decoding.margin)
    decode_targets(
        BandedQuery(length, words, padded), decoding, *_arrays(targets), lengths, *guides, band, rows, steps, confidence
    )
    steps = steps[: rows[:, -1].sum()].copy()
    pairs = (rows[:, 2] - rows[:, 1]).sum() - (steps >> 2)[steps & 3 == QUERY_ONLY].sum(dtype=np.int64)
    return Decoded(Paths(rows, steps), confidence[:pairs].copy())
