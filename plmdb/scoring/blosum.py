"""The significance of BLOSUM62 scores."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.scoring.alignment import BLOSUM62, MASKED, Proteins, Residues, blosum62

# BLAST's constants for BLOSUM62 with gaps of 11 + n.
_LAMBDA, _K, _ALPHA, _BETA = 0.267, 0.041, 1.9, -30
_HANDICAP = math.log(1e6)  # so that a shared tag or signal peptide is not enough
_SMALL_DATABASE = 500_000  # residues; nor may it become enough in a smaller database
_CHANCE_MARGIN = 12  # about the top twentieth of chance scores
_NEAR_IDENTICAL = 0.8
_REVERSE_WEIGHT = 1.4


def karlin_altschul(scores: NDArray[Any], query_length: int, residues: int, proteins: int) -> NDArray[np.float64]:
    """Log E-values, with both sides shortened by the length of a chance alignment."""
    space = float(query_length * residues)
    for _ in range(4):
        edge = max(_ALPHA / _LAMBDA * math.log(_K * space) + _BETA, 0)
        space = max(query_length - edge, min(query_length, 1 / _K)) * max(
            residues - proteins * edge, min(residues, proteins / _K)
        )
    return math.log(_K * space) - _LAMBDA * np.asarray(scores, np.float64)


def close_homologs(
    query: NDArray[np.uint8], targets: Proteins, residues: int, proteins: int, to_beat: Any
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Scores and cautious log E-values from the letters alone, for homologs that the model makes little of.

    Bias and short repeats survive reversal and homology does not, so a score shrinks
    by more than that of the reversed query exceeds chance. Near copies are spared. Where the
    result cannot be below `to_beat`, that check is skipped.
    """
    letters, starts, lengths = targets.without_codes()
    scores = BLOSUM62.aligner(Residues.plain(query)).scores(letters, starts, lengths).astype(np.float64)
    self_score = np.diagonal(blosum62()).take(query - MASKED, mode="clip").clip(1).sum()
    near_copy = scores >= _NEAR_IDENTICAL * self_score * np.maximum(lengths / len(query), 1)
    chance = np.log(_K * len(query) * np.maximum(lengths, 100)).clip(5) / _LAMBDA + _CHANCE_MARGIN
    handicap = (_HANDICAP + max(math.log(_SMALL_DATABASE / residues), 0)) * ~near_copy
    may_win = karlin_altschul(scores, len(query), residues, proteins) + handicap < to_beat
    doubtful = np.flatnonzero((scores > chance) & ~near_copy & may_win)
    if len(doubtful):
        reverse = BLOSUM62.aligner(Residues.plain(query[::-1])).scores(letters, starts[doubtful], lengths[doubtful])
        scores[doubtful] -= _REVERSE_WEIGHT * (reverse - chance[doubtful]).clip(0)
    return scores, karlin_altschul(scores, len(query), residues, proteins) + handicap
