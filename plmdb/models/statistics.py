"""One significance from all the evidence. Everything here is a pair's, whatever the size of the database.

The statistics belong to a pair of encoders and come from the package, so they improve without new embeddings.
"""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.models import records
from plmdb.models.significance import Tail
from plmdb.options import DEFAULT_MODEL

SHIPPED_STATISTICS = Path(__file__).parent / "pair-statistics"
LogChances = NDArray[np.float64]  # that an unrelated pair is as alike

LEAST_MODEL_LOG_CHANCE = math.log(1e-12)  # the model cannot tell a shared fold from an ortholog; the letters can
SURE_LETTERS_LOG_CHANCE = math.log(1e-9)
_LETTERS_DISCOUNT = 0.25  # how quickly the letters' share falls as they get less sure than that
_PEPTIDE, _PEPTIDE_SPREAD = 25, 3  # residues
LONGEST_PEPTIDE = _PEPTIDE + 5 * _PEPTIDE_SPREAD
# BLOSUM62 along the paths of unrelated look-alikes: the mean for each pair of residues, and the spread.
_PATH_MEAN, _PATH_SPREAD = -0.15, 2.5
_USUAL_Z, _MOST_Z = 1.5, 6


def path_evidence(
    log_chances: LogChances, scores: Any, path_scores: Any, letter_points: Any, pairs: Any
) -> NDArray[Any]:
    """[pair, feature], from the calibration's chance, the two alignment scores and the letters along the path.

    The letters count only where they stand out: remote homologs share no more of them than look-alikes do.
    """
    z_scores = (letter_points - _PATH_MEAN * pairs) / (_PATH_SPREAD * np.sqrt(pairs + 4))
    letters = _MOST_Z * np.tanh(np.maximum(z_scores - _USUAL_Z, 0) / _MOST_Z)
    return np.column_stack([-log_chances, letters, np.log1p(path_scores), np.log1p(scores)])


def log_model_share(shorter_lengths: Any) -> Any:
    """The model has nothing to say about a peptide."""
    return -np.logaddexp(0, (_PEPTIDE - shorter_lengths) / _PEPTIDE_SPREAD)


def shared_out(by_model: LogChances, by_letters: LogChances, shorter_lengths: Any) -> tuple[LogChances, LogChances]:
    """The two chances, each divided by its share of the false hits.

    Doubtful letters would mostly add noise to the model's order, so they get little, unless the model has none.
    """
    model_share = log_model_share(shorter_lengths)
    usual_share = -_LETTERS_DISCOUNT * (by_letters - SURE_LETTERS_LOG_CHANCE).clip(0, 100)
    return by_model - model_share, by_letters - np.maximum(usual_share, np.log1p(1e-9 - np.exp(model_share)))


@dataclass(frozen=True)
class Statistics:
    provenance: str
    weights: NDArray[np.float64]  # of `path_evidence`
    tail: Tail
    log_chances: NDArray[np.float64]  # rising
    homology_log_odds: NDArray[np.float64]  # at each of those

    def scores(self, evidence: NDArray[Any]) -> NDArray[np.float64]:
        return (evidence * self.weights).sum(axis=1)

    def model_log_chances(self, evidence: NDArray[Any]) -> LogChances:
        return np.logaddexp(self.tail(self.scores(evidence)), LEAST_MODEL_LOG_CHANCE)

    def probabilities(self, log_chances: LogChances) -> NDArray[np.float64]:
        """Of homology."""
        return 1 / (1 + np.exp(-np.interp(log_chances, self.log_chances, self.homology_log_odds)))


@cache
def statistics_for(query_model: str, target_model: str) -> Statistics:
    """They refine a chance that each calibration gives on one scale, so the default's serve encoders without any."""
    pairs = (query_model, target_model), (target_model, query_model), (DEFAULT_MODEL, DEFAULT_MODEL)
    path = next(filter(Path.exists, (SHIPPED_STATISTICS / f"{first}.{second}.safetensors" for first, second in pairs)))
    return records.from_bytes(Statistics, path.read_bytes(), path)
