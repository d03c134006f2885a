"""The evidence of the letters alone: BLOSUM62, less what the query's tags, bias and repeats would match anyway."""

from dataclasses import dataclass, replace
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
    with_tags: NDArray[np.int32]  # the same, with tags scored as any other residues
    is_tag: NDArray[np.bool_]

    @classmethod
    def of(cls, letters: NDArray[np.uint8]) -> "LetterProfile":
        length, table = len(letters), blosum62()
        expected = np.empty((length, 32))
        expected_odds(frozen(letters), _odds(), np.zeros((PERIODS, length + 1)), np.zeros(32), expected)
        points = table[letters - MASKED] - np.log(expected[:, : len(table)]) / GAPLESS_LAMBDA
        scores = np.rint(POINT * points.T).astype(np.int32, order="C")
        scores[0] = FORBIDDEN
        return cls(letters, scores, scores, np.zeros(length, bool)).with_tags_at(in_tags(letters))

    def with_tags_at(self, is_tag: NDArray[np.bool_]) -> "LetterProfile":
        if not is_tag.any():
            return self
        return replace(
            self,
            scores=np.where(is_tag, np.minimum(self.scores, -POINT // 2), self.scores),
            is_tag=self.is_tag | is_tag,
        )

    def without(self, is_masked: NDArray[np.bool_]) -> "LetterProfile":
        scores, with_tags = (np.where(is_masked, FORBIDDEN, table) for table in (self.scores, self.with_tags))
        return LetterProfile(np.where(is_masked, np.uint8(MASKED), self.letters), scores, with_tags, self.is_tag)

    def for_extent(self) -> NDArray[np.int32]:
        """With a little of the plain scores, so that an alignment covers the simple stretches that it shares."""
        return self.with_tags + (SCORING.profile(self.letters) - self.with_tags) // 8

    def telling_letters(self) -> NDArray[np.uint8]:
        """The letters, with X where a match would tell little."""
        places = self.letters - MASKED
        is_telling = self.scores[places, np.arange(len(places))] > _TELLING_SHARE * POINT * blosum62()[places, places]
        return np.where(is_telling, self.letters, np.uint8(ord("X")))
