"""The scan and the alignment scores in device-neutral torch, for GPUs. They equal the kernels' bit for bit.

Products of int8 values are exact in float32, and everything else is done in integers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from plmdb.gpu import gpu_errors
from plmdb.scoring.alignment import MASKED, Residues, Scoring, blosum62
from plmdb.scoring.neighbours import Neighbours, Vectors

_BYTES_PER_ELEMENT = 64  # of a score matrix, with its temporaries
_ROWS_AT_ONCE = 16
_PADDING = -(2**29)


@dataclass(frozen=True)
class Device:
    name: str
    elements: int  # the largest score matrix that fits

    @classmethod
    def named(cls, name: str) -> "Device":
        free = torch.cuda.mem_get_info(name)[0] // 2 if name.startswith("cuda") else 2**28
        return cls(name, free // _BYTES_PER_ELEMENT)

    def _moved(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(array, device=self.name)

    @gpu_errors()
    def product(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        return (self._moved(first) @ self._moved(second)).cpu().numpy()

    def _best_pairs(self, queries: Vectors, targets: Vectors) -> torch.Tensor:
        scores = self._moved(queries.values).float() @ self._moved(targets.values).float().T
        scores *= self._moved(queries.scales)[:, None] * self._moved(targets.scales)
        for side in (queries, targets):
            scores = torch.segment_reduce(scores, "max", offsets=self._moved(side.offsets)).T.contiguous()
        return scores

    @gpu_errors()
    def nearest(self, queries: Vectors, targets: Vectors, start: int, stop: int, count: int) -> list[Neighbours]:
        """As `neighbours.nearest`."""
        scores = torch.zeros((len(queries.offsets) - 1, 0), device=self.name)
        rows, room = scores.long(), self.elements // max(len(queries.values), queries.values.shape[1] // 8)
        while start < stop:
            offsets = targets.offsets[start : stop + 1]
            end = start + max(int(offsets.searchsorted(offsets[0] + room, "right")) - 1, 1)
            scores = torch.cat([scores, self._best_pairs(queries, targets.part(start, end))], dim=1)
            rows = torch.cat([rows, torch.arange(start, end, device=self.name).expand(len(rows), -1)], dim=1)
            best = scores.argsort(dim=1, descending=True, stable=True)[:, :count]  # stable: ties go to the lower row
            scores, rows, start = scores.gather(1, best), rows.gather(1, best), end
        return list(map(Neighbours, rows.cpu().numpy(), scores.cpu().numpy()))

    def _padded(self, side: Residues, starts: NDArray[Any], lengths: NDArray[Any]) -> list[torch.Tensor]:
        """Letters, codes and which places are real, as [pair, position]. Each protein is sent once."""
        distinct, first, places = np.unique(starts, return_index=True, return_inverse=True)
        positions = np.arange(lengths.max())
        real = positions < lengths[first][:, None]
        at = distinct[:, None] + positions * real
        letters = (side.letters[at].astype(np.int64) - MASKED).clip(0, len(blosum62()) - 1)
        return [self._moved(array)[self._moved(places)] for array in (letters, side.codes[at], real)]

    def _local_scores(self, scoring: Scoring, queries: list[torch.Tensor], targets: list[torch.Tensor]) -> torch.Tensor:
        """Row by row, all pairs at once. A running maximum settles the gaps along a row."""
        (own_letters, own_codes, own_real), (letters, codes, real) = queries, targets
        table, codes = self._moved(scoring.blosum_weight * blosum62() - scoring.shift), codes.float().mT
        ramp = scoring.gap_extend * torch.arange(letters.shape[1], dtype=torch.int32, device=self.name)
        cells = torch.zeros((len(letters), letters.shape[1] + 1), dtype=torch.int32, device=self.name)
        down, best = torch.zeros_like(cells[:, 1:]), torch.zeros_like(cells[:, 0])
        for first in range(0, own_letters.shape[1], _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            scores = (own_codes[:, rows].float() @ codes).int() + table[own_letters[:, rows, None], letters[:, None]]
            for row in scores.masked_fill_(~(own_real[:, rows, None] & real[:, None]), _PADDING).unbind(1):
                down = torch.maximum(down - scoring.gap_extend, cells[:, 1:] - scoring.gap_open)
                ungapped = torch.maximum(cells[:, :-1] + row, down).clamp_(min=0)
                across = (ungapped + ramp).cummax(dim=1).values - ramp - scoring.gap_open
                cells[:, 1:] = ungapped
                cells[:, 2:] = torch.maximum(ungapped[:, 1:], across[:, :-1])
                best = torch.maximum(best, ungapped.amax(dim=1))
        return best

    @gpu_errors()
    def local_scores(
        self, scoring: Scoring, sides: tuple[Residues, Residues], starts: NDArray[Any], lengths: NDArray[Any]
    ) -> NDArray[np.int64]:
        """`starts` and `lengths` are [side, pair]. Pairs of like sizes go together, to spare padding."""
        scores, sizes = np.zeros(starts.shape[1], np.int64), np.ceil(2 * np.log2(lengths))
        for size in np.unique(sizes, axis=1).T:
            alike = np.flatnonzero((size == sizes.T).all(axis=1))
            at_once = max(1, self.elements // (_ROWS_AT_ONCE * int(lengths[:, alike].max())))
            for pairs in np.split(alike, range(at_once, len(alike), at_once)):
                padded = (self._padded(side, starts[i, pairs], lengths[i, pairs]) for i, side in enumerate(sides))
                scores[pairs] = self._local_scores(scoring, *padded).cpu().numpy()
        return scores
