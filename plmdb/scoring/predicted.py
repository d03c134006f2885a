"""A query's predicted profile, in the forms that the kernels take."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.dynamic import FORBIDDEN
from plmdb.kernels.forward import GAP_COLUMNS, sum_paths
from plmdb.kernels.products import aligned_zeros
from plmdb.kernels.simd import LANES, TABLE_WORDS
from plmdb.scoring import letters
from plmdb.scoring.alignment import MASKED, Proteins, Scoring, Traces
from plmdb.scoring.letters import GAPLESS_LAMBDA, POINT, LetterProfile

AMINO_ACIDS = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8) - MASKED
WIDTH = len(AMINO_ACIDS) + len(GAP_COLUMNS)  # of what a head predicts for a residue
NAT = 16  # in the whole numbers that are stored
UNKNOWN = -6  # what X and its like score
# Of the amino acids in Swiss-Prot.
USUAL_SHARES = np.array([83, 14, 55, 67, 39, 71, 23, 59, 58, 97, 24, 41, 47, 39, 55, 66, 53, 69, 11, 29]) / 1000
_VARIETY_REACH = 15
_LOWEST, _HIGHEST = -16 * NAT, 8 * NAT
# For the one path that is shown. It stands for many, so its gaps cost less.
PATH_SCORING = Scoring(blosum_weight=0, shift=0, gap_open=3 * NAT, gap_extend=6)


@cache
def _exponentials() -> NDArray[np.float32]:
    return np.exp(np.arange(_LOWEST, _HIGHEST + 1) / NAT).astype(np.float32)


def background_nats(profile: LetterProfile) -> NDArray[np.float64]:
    """[position, amino acid]: what the query's own bias and repeats would earn, and so does not count."""
    excess = letters.SCORING.profile(profile.letters) - profile.with_tags
    return excess[AMINO_ACIDS].T * (GAPLESS_LAMBDA / POINT)


def log_sums(odds: NDArray[np.float32], targets: Proteins) -> NDArray[np.float64]:
    """Of the odds of all local alignments with each target."""
    order = np.argsort(targets.lengths, kind="stable")
    (target_letters, _), starts, lengths = targets.take(order).loaded()
    lanes = aligned_zeros(int(lengths.max(initial=1)) * LANES, np.int32)
    sums, unsorted = np.empty(len(order) + LANES, np.float32), np.empty(len(order))
    sum_paths(odds, target_letters, starts, lengths, lanes, aligned_zeros(2 * len(odds) * LANES, np.float32), sums)
    unsorted[order] = sums[: len(order)]
    return np.log(np.maximum(unsorted, 1e-9))


@dataclass(frozen=True)
class PredictedProfile:
    scores: NDArray[np.int32]  # [position, TABLE_WORDS] log odds in NATs, laid out as `sum_paths` takes odds

    @classmethod
    def of(cls, predicted: NDArray[Any], profile: LetterProfile) -> "PredictedProfile":
        """From a head's output. A known tag earns nothing."""
        scores = np.full((len(predicted), TABLE_WORDS), UNKNOWN, np.int32)
        scores[:, AMINO_ACIDS] = predicted[:, : len(AMINO_ACIDS)] - np.rint(NAT * background_nats(profile))
        scores[profile.is_tag] = np.minimum(scores[profile.is_tag], UNKNOWN)
        scores[:, GAP_COLUMNS] = np.minimum(predicted[:, len(AMINO_ACIDS) :], -1)
        scores[:, 0] = FORBIDDEN
        return cls(scores)

    def without(self, is_masked: NDArray[np.bool_]) -> "PredictedProfile":
        scores = self.scores.copy()
        scores[is_masked, : GAP_COLUMNS[0]] = FORBIDDEN
        return PredictedProfile(scores)

    def backwards(self) -> "PredictedProfile":
        scores = self.scores[::-1].copy()
        scores[:-1, GAP_COLUMNS] = scores[1:, GAP_COLUMNS]  # gaps lie between positions
        return PredictedProfile(scores)

    @cached_property
    def odds(self) -> NDArray[np.float32]:
        odds = aligned_zeros(self.scores.shape, np.float32)
        odds[:] = _exponentials().take(self.scores - _LOWEST, mode="clip") * (self.scores > FORBIDDEN)
        return odds

    def for_paths(self) -> NDArray[np.int32]:
        """[letter - MASKED, position], for PATH_SCORING."""
        return np.ascontiguousarray(self.scores[:, : GAP_COLUMNS[0]].T)


def with_letters(
    predicted: NDArray[Any], query: NDArray[np.uint8], members: Proteins, traces: Traces, pseudocounts: int = 12
) -> NDArray[Any]:
    """A head's output, moved towards the letters that the members align with each position.

    The prediction counts as much as `pseudocounts` of them.
    """
    count, (member, position, residue) = len(AMINO_ACIDS), traces.paired_positions(0, members.starts)
    member, position = np.r_[member + 1, np.zeros(len(query), int)], np.r_[position, np.arange(len(query))]
    letter = np.r_[members.residues.letters[residue], query] - MASKED
    seen = np.zeros((len(query), TABLE_WORDS))
    np.add.at(seen, (position, letter), 1)
    # Henikoff's weights: a member counts as far as its letters are rare in their columns.
    kinds = (seen > 0).sum(axis=1)
    weights = np.bincount(member, 1 / (seen[position, letter] * kinds[position])) / np.bincount(member).clip(1)
    shares = np.zeros_like(seen)
    np.add.at(shares, (position, letter), weights[member])
    shares = shares[:, AMINO_ACIDS] / shares.sum(axis=1, keepdims=True)
    # The query's own letter is in the prediction already. The variety of nearby columns tells how much is new.
    news = np.convolve(kinds - 1.0, np.ones(_VARIETY_REACH) / _VARIETY_REACH)[_VARIETY_REACH // 2 :][: len(query)]
    news = np.minimum(news, seen.sum(axis=1) - 1)[:, None]
    odds = np.exp(predicted[:, :count] / NAT)
    mixed = (pseudocounts * odds + news * shares / USUAL_SHARES * (odds @ USUAL_SHARES)[:, None]) / (
        pseudocounts + news
    )
    return np.column_stack([np.rint(NAT * np.log(mixed)).astype(np.int32), predicted[:, count:]])
