"""Plain sequence similarity, for the close homologs that vectors miss: short fragments, and orphans."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.seeds import SEGMENT_COST, Words, index_words, match_words
from plmdb.scoring.alignment import Proteins, blosum62
from plmdb.scoring.neighbours import NO_NEIGHBOURS, Neighbours, best_of
from plmdb.storage.checked import frozen, readable

SEEDED = 50 - SEGMENT_COST  # a gapless BLOSUM62 score of 50
_GROUPS = ("A", "C", "DN", "EQ", "FY", "G", "H", "ILMV", "KR", "P", "ST", "W")
_CELLS_AT_ONCE = 2**20


@cache
def letter_groups() -> NDArray[np.int64]:
    """From 1; 0 for a letter that matches nothing."""
    groups = np.zeros(256, np.int64)
    for number, letters in enumerate(_GROUPS, 1):
        groups[list(letters.encode())] = number
    return groups


@cache
def _tables() -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    return letter_groups(), np.pad(blosum62(), (0, 32 - len(blosum62())))


class SeedMatcher:
    """For queries that lie back to back in `letters`. Serves one thread."""

    def __init__(self, letters: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        size, lengths = len(letters), np.diff(offsets)
        words, earlier, heads = (np.zeros(count, np.int32) for count in (size, size, 2 << size.bit_length()))
        owners, reached = np.repeat(np.arange(len(lengths)), lengths), np.zeros(1 << size.bit_length(), np.int64)
        present = np.zeros(2 << size.bit_length(), np.int64)
        self._table = Words(
            frozen(letters), offsets - offsets[0], owners, *_tables(), words, present, heads, earlier, reached
        )
        index_words(self._table)

    @classmethod
    def of_one(cls, letters: NDArray[np.uint8]) -> "SeedMatcher":
        return cls(letters, np.array([0, len(letters)]))

    def scores(self, targets: NDArray[np.uint8], starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int32]:
        """[target, query]"""
        out = np.zeros((len(starts), len(self._table.offsets) - 1), np.int32)
        self._table.reached[:] = 0
        match_words(self._table, *readable(starts, starts + lengths, targets), np.array(starts), np.array(lengths), out)
        return out

    def best(self, targets: Proteins, names: NDArray[np.int64], count: int) -> list[Neighbours]:
        """For each query, the `count` names whose targets are seeded best. Several targets may share a name."""
        found = [NO_NEIGHBOURS] * (len(self._table.offsets) - 1)
        for first in range(0, len(names), step := max(1, _CELLS_AT_ONCE // len(found))):
            part = slice(first, first + step)
            scores = self.scores(targets.residues.letters, targets.starts[part], targets.lengths[part])
            places, queries = np.nonzero(scores >= SEEDED)
            for query in np.unique(queries).tolist():
                seeded = places[queries == query]
                new = Neighbours(names[seeded + first], scores[seeded, query].astype(np.float32))
                found[query] = best_of([found[query], new], count)
        return found
