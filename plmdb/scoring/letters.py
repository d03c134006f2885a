"""The evidence of the letters alone: BLOSUM62, less what the query's tags, bias and repeats would match anyway."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.background import PERIODS, expected_odds
from plmdb.kernels.dynamic import FORBIDDEN
from plmdb.scoring.alignment import BLOSUM62, MASKED, Scoring, blosum62
from plmdb.scoring.tags import in_tags
from plmdb.storage.checked import frozen

POINT = 16  # one point of BLOSUM62, in the whole numbers that are aligned
GAPLESS_LAMBDA = 0.3176  # nats for each point
_TELLING_SHARE = 0.4  # of the plain score of a match
SCORING = Scoring(POINT, 0, POINT * BLOSUM62.gap_open, POINT * BLOSUM62.gap_extend)


@cache
def _odds() -> NDArray[np.float32]:
    """Where either letter is unknown, they are even."""
    odds, known = np.ones((32, 32), np.float32), np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8) - MASKED
    odds[np.ix_(known, known)] = np.exp(GAPLESS_LAMBDA * blosum62()[np.ix_(known, known)])
    return odds


@dataclass(frozen=True)
class LetterProfile:
    """A query's score for each letter at each position."""

    letters: NDArray[np.uint8]
    scores: NDArray[np.int32]  # [letter - MASKED, position], in POINTs

    @classmethod
    def of(cls, letters: NDArray[np.uint8]) -> "LetterProfile":
        length, table = len(letters), blosum62()
        expected = np.empty((length, 32))
        expected_odds(frozen(letters), _odds(), np.zeros((PERIODS, length + 1)), np.zeros(32), expected)
        points = table[letters - MASKED] - np.log(expected[:, : len(table)]) / GAPLESS_LAMBDA
        points[in_tags(letters)] = table[ord("X") - MASKED].clip(max=-0.25)
        points[:, 0] = FORBIDDEN / POINT
        return cls(letters, np.rint(POINT * points.T).astype(np.int32, order="C"))

    def without(self, is_masked: NDArray[np.bool_]) -> "LetterProfile":
        return LetterProfile(
            np.where(is_masked, MASKED, self.letters).astype(np.uint8), np.where(is_masked, FORBIDDEN, self.scores)
        )

    def for_extent(self) -> NDArray[np.int32]:
        """With a little of the plain scores, so that an alignment covers the simple stretches that it shares."""
        return self.scores + (SCORING.profile(self.letters) - self.scores) // 8

    def telling_letters(self) -> NDArray[np.uint8]:
        """The letters, with X where a match would tell little."""
        places = self.letters - MASKED
        is_telling = self.scores[places, np.arange(len(places))] > _TELLING_SHARE * POINT * blosum62()[places, places]
        return np.where(is_telling, self.letters, np.uint8(ord("X")))
