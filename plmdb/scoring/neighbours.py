"""Exact nearest neighbours among proteins that have several scaled int8 vectors each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.kernels.neighbours import LOWEST, Lanes, compare, lay_out, scan
from plmdb.kernels.products import SIGNED_LIMIT
from plmdb.kernels.simd import LANES
from plmdb.storage.checked import frozen, readable


class Neighbours(NamedTuple):
    rows: NDArray[np.int64]
    scores: NDArray[np.float32]

    def where(self, keep: NDArray[np.bool_]) -> "Neighbours":
        return Neighbours(self.rows[keep], self.scores[keep])

    def first(self, count: int) -> "Neighbours":
        return Neighbours(self.rows[:count], self.scores[:count])

    def without(self, rows: NDArray[np.int64]) -> "Neighbours":
        rows = np.sort(rows)
        return self.where(rows.take(rows.searchsorted(self.rows), mode="clip") != self.rows) if len(rows) else self


NO_NEIGHBOURS = Neighbours(np.zeros(0, np.int64), np.zeros(0, np.float32))


class Vectors(NamedTuple):
    """Protein i has the rows offsets[i] to offsets[i + 1]: the whole protein, then its windows."""

    values: NDArray[np.int8]
    scales: NDArray[np.float32]
    offsets: NDArray[np.int64]

    @classmethod
    def quantised(cls, vectors: NDArray[Any], offsets: NDArray[np.int64]) -> "Vectors":
        scales = (np.maximum(np.abs(vectors).max(axis=1), 1e-12) / SIGNED_LIMIT).astype(np.float32)
        return cls(np.rint(vectors / scales[:, None]).astype(np.int8), scales, offsets)

    @classmethod
    def join(cls, parts: Sequence["Vectors"]) -> "Vectors":
        counts = np.concatenate([np.diff(part.offsets) for part in parts])
        values, scales, _ = zip(*parts, strict=True)
        return cls(np.concatenate(values), np.concatenate(scales), np.r_[0, counts.cumsum()])

    def part(self, start: int, stop: int) -> "Vectors":
        offsets = self.offsets[start : stop + 1]
        if (
            offsets[0] < 0
            or offsets[-1] > min(len(self.values), len(self.scales))
            or (offsets[1:] <= offsets[:-1]).any()
        ):
            raise ValueError("offsets lie outside their vectors")
        rows = slice(offsets[0], offsets[-1])
        return Vectors(self.values[rows], self.scales[rows], offsets - offsets[0])

    def whole(self, rows: NDArray[Any] | int) -> NDArray[np.float32]:
        at = self.offsets[rows]
        return self.values[at] * self.scales[at][..., None]


def best_of(parts: Sequence[Neighbours], count: int, distinct: bool = True) -> Neighbours:
    """The best `count` targets, each once; of equal scores, the lower row first. `distinct`: no part repeats one."""
    targets, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((targets, -scores))
    if len(parts) > 1 or not distinct:
        order = order[np.sort(np.unique(targets[order], return_index=True)[1])]
    return Neighbours(targets[order[:count]], scores[order[:count]])


def _scan(lanes: Lanes, heap_of: NDArray[np.int64], targets: Vectors, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each heap's targets and scores."""
    scores, found = np.full((heap_of[-1] + 1, count), LOWEST), np.zeros((heap_of[-1] + 1, count), np.int64)
    floors = np.full(len(heap_of), LOWEST)
    scan(lanes, heap_of, frozen(targets.values), frozen(targets.scales), targets.offsets, floors, scores, found)
    return found, scores


def nearest(queries: Vectors, targets: Vectors, start: int, stop: int, count: int) -> list[Neighbours]:
    """For each query, its `count` best targets among the rows start..stop."""
    count, lanes = min(count, stop - start), lay_out(queries.values, queries.scales)
    places = np.arange(len(lanes.scales))
    owners = queries.offsets[:-1].searchsorted(places, "right") - 1
    heap_of = np.cumsum((places % LANES == 0) | (np.diff(owners, prepend=0) != 0)) - 1
    found, scores = _scan(lanes, heap_of, targets.part(start, stop), count)
    return [
        best_of([Neighbours(found[heap] + start, scores[heap]) for heap in range(first, last + 1)], count)
        for first, last in zip(heap_of[queries.offsets[:-1]], heap_of[queries.offsets[1:] - 1], strict=True)
    ]


def nearest_rows(queries: Vectors, targets: Vectors, count: int) -> NDArray[np.int64]:
    """For each single vector of the queries, its `count` best targets, best first."""
    found = []
    for rows in chunks(range(len(queries.values)), 1024):  # their lanes stay in the cache
        lanes = lay_out(queries.values[rows.start : rows.stop], queries.scales[rows.start : rows.stop])
        best, scores = (column[: len(rows)] for column in _scan(lanes, np.arange(len(lanes.scales)), targets, count))
        found.append(np.take_along_axis(best, np.argsort(-scores, axis=1, kind="stable"), axis=1))
    return np.concatenate(found)


def pair_scores(query: Vectors, targets: Vectors, rows: NDArray[Any]) -> NDArray[np.float32]:
    """For one query and each row, the score of the whole proteins and that of the best pair."""
    starts, stops = targets.offsets[rows], targets.offsets[rows + 1]
    values, scales = readable(starts, stops, targets.values, targets.scales)
    out = np.empty((len(rows), 2), np.float32)
    compare(lay_out(query.values, query.scales), values, scales, starts, stops, out)
    return out
