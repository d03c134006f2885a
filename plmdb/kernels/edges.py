"""How much room two sequences leave for an alignment of a given score."""

import math
from typing import Any

from plmdb.kernels.simd import brief_kernel, inline

# BLAST's constants for BLOSUM62 with gaps of 11 + n: the slopes by score of an alignment's length, of its variance,
# and of the covariance between the two sequences. Each has the intercept 24 times what gaps add to its slope.
_LAMBDA = 0.267
_LENGTH, _GAPLESS_LENGTH = 1.9, 0.7916
_VARIANCE, _COVARIANCE, _GAPLESS_VARIANCE = 42.6028, 43.6362, 4.96466
_GAP = 24
_FARTHEST = 20.0  # standard deviations; beyond them the area would underflow


@inline
def _room(length: float, points: float) -> tuple[float, float]:
    """The expected number of places where the alignment can start, and the chance that it fits."""
    spare = length - (_LENGTH * points + _GAP * (_GAPLESS_LENGTH - _LENGTH))
    spread = math.sqrt(max(2 * _VARIANCE / _LAMBDA, _VARIANCE * points + _GAP * (_GAPLESS_VARIANCE - _VARIANCE)))
    deviations = max(spare / spread, -_FARTHEST)
    fits = math.erfc(-deviations / math.sqrt(2)) / 2
    return spread * (deviations * fits + math.exp(-(deviations**2) / 2) / math.sqrt(2 * math.pi)), fits


@brief_kernel
def log_areas(points: Any, query_lengths: Any, target_length: float, out: Any) -> None:
    """The finite-size correction of Park et al. 2012, which BLAST+ uses in place of the product of the lengths."""
    for k in range(len(points)):
        (first, first_fits), (second, second_fits) = _room(query_lengths[k], points[k]), _room(target_length, points[k])
        covariance = max(2 * _COVARIANCE / _LAMBDA, _COVARIANCE * points[k] + _GAP * (_GAPLESS_VARIANCE - _COVARIANCE))
        out[k] = math.log(first * second + covariance * first_fits * second_fits)
