"""Compare the distances within two aligned chains."""

import math
from typing import Any

from plmdb.kernels.simd import inline, kernel

_NEIGHBOURHOOD = 15.0  # angstroms


@inline
def _squared_distance(points: Any, i: int, j: int) -> float:
    x, y, z = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], points[i, 2] - points[j, 2]
    return x * x + y * y + z * z


@kernel
def lddt(query: Any, target: Any, partners: Any) -> float:
    """The mean over the aligned residues, as Foldseek's: a neighbour in the query that is not aligned counts as lost.

    `partners` has the target's position for each of the query's, or -1.
    """
    total, scored = 0.0, 0
    for i in range(len(query)):
        if partners[i] < 0:
            continue
        kept, neighbours = 0, 0
        for j in range(len(query)):
            square = _squared_distance(query, i, j)
            if j == i or square >= _NEIGHBOURHOOD**2:
                continue
            neighbours += 1
            if partners[j] >= 0:
                change = abs(math.sqrt(square) - math.sqrt(_squared_distance(target, partners[i], partners[j])))
                kept += int(change < 0.5) + int(change < 1) + int(change < 2) + int(change < 4)
        if neighbours:
            total, scored = total + kept / (4 * neighbours), scored + 1
    return total / scored if scored else math.nan
