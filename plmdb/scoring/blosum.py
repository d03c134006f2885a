"""The significance of BLOSUM62 scores."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.edges import log_areas

# BLAST's constants for BLOSUM62 with gaps of 11 + n.
_LAMBDA, _K, _ALPHA, _BETA = 0.267, 0.041, 1.9, -30
_PEPTIDE_RESIDUES = 3  # fitted on reversed peptides
_CHANCE_POINTS = 70  # above what chance reaches, the tail is as steep as BLAST has it


def karlin_altschul(scores: NDArray[Any], query_length: int, residues: int, proteins: int) -> NDArray[np.float64]:
    """Log E-values, with both sides shortened by the length of a chance alignment."""
    space = float(query_length * residues)
    for _ in range(4):
        edge = max(_ALPHA / _LAMBDA * math.log(_K * space) + _BETA, 0)
        space = max(query_length - edge, min(query_length, 1 / _K)) * max(
            residues - proteins * edge, min(residues, proteins / _K)
        )
    return math.log(_K * space) - _LAMBDA * np.asarray(scores, np.float64)


class LetterChances(NamedTuple):
    """Logarithms, for one target."""

    chances: NDArray[np.float64]
    plain: NDArray[np.float64]  # as if the sequences had no ends, which is what a bit score tells


def letter_log_chances(points: NDArray[Any], query_length: Any, target_length: float) -> LetterChances:
    """BLAST+'s statistics, except for peptides, whose chance it overstates.

    A peptide leaves chance little room for gaps, which steepens the tail.
    """
    lengths, areas = np.zeros_like(points) + query_length, np.empty(len(points))
    log_areas(points, lengths, float(target_length), areas)
    shorter, longer = np.minimum(lengths, target_length), np.maximum(lengths, target_length)
    steepening = _ALPHA / (shorter + _PEPTIDE_RESIDUES) * longer / (shorter + longer)
    whole, per_cell = np.log(lengths * target_length), math.log(_K) - _LAMBDA * points
    return LetterChances(
        per_cell + np.minimum(areas, whole - steepening * np.minimum(points, _CHANCE_POINTS)), per_cell + whole
    )
