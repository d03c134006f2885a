"""The training proteins as arrays: their states, and how each pair is related."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from plmdb.training.proteins import Protein
from plmdb.training.states import StateCache

Rows = NDArray[np.int64]


def _membership(labels: Sequence[frozenset[str]]) -> sparse.csr_array:
    numbers = {label: i for i, label in enumerate(sorted(frozenset().union(*labels)))}
    columns = [numbers[label] for own in labels for label in sorted(own)]
    offsets = np.cumsum([0, *map(len, labels)])
    return sparse.csr_array((np.ones(len(columns), bool), columns, offsets), (len(labels), len(numbers)))


class Relations:
    def __init__(self, proteins: Sequence[Protein]) -> None:
        self.proteins = proteins
        self.kinds = np.array([protein.kind for protein in proteins])
        self.halves = np.array([protein.half for protein in proteins])
        self._members = {
            level: _membership([getattr(protein, level) for protein in proteins])
            for level in ("families", "superfamilies", "folds")
        }

    def __len__(self) -> int:
        return len(self.proteins)

    def share(self, level: str, rows: Rows, columns: Rows) -> NDArray[np.bool_]:
        return (self._members[level][rows] @ self._members[level][columns].T).toarray()

    def unrelated(self, rows: Rows, columns: Rows) -> NDArray[np.bool_]:
        first, second = self.kinds[rows][:, None], self.kinds[columns]
        comparable = ((first == "full-length") == (second == "full-length")) | (first == "decoy") | (second == "decoy")
        return comparable & ~self.share("folds", rows, columns) & (rows[:, None] != columns)


class Corpus(Relations):
    def __init__(self, sources: Sequence[Sequence[Protein]], layers: Sequence[int], cache: StateCache) -> None:
        self._states = [cache.states([protein.sequence for protein in source], layers) for source in sources]
        self._source = np.repeat(np.arange(len(sources)), list(map(len, sources)))
        super().__init__([protein for source in sources for protein in source])
        self.lengths = np.array([len(protein.sequence) for protein in self.proteins])
        self.offsets = np.r_[0, self.lengths.cumsum()]
        self.letters = np.frombuffer(b"".join(protein.sequence for protein in self.proteins), np.uint8)

    def states(self, row: int, layers: slice = slice(None)) -> NDArray[np.float32]:
        """[residue, layer, feature]"""
        source = self._source[row]
        start = self.offsets[row] - self.offsets[self._source.searchsorted(source)]
        halves = np.stack([layer[start : start + self.lengths[row]] for layer in self._states[source][layers]], axis=1)
        return torch.from_numpy(halves).float().numpy()  # numpy's own conversion is ten times slower


def principal_axes(centred: NDArray[Any], count: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The largest `count` standard deviations and their directions, as columns."""
    samples = torch.from_numpy(centred)
    variances, axes = torch.linalg.eigh((samples.T @ samples / len(samples)).double())
    return variances.flip(0)[:count].clamp(min=1e-6).sqrt().float().numpy(), axes.flip(1)[:, :count].float().numpy()
