"""The two measures by which the prefilter finds a query's neighbours."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched, chunks
from plmdb.models.heads import Floats
from plmdb.scoring.neighbours import Neighbours, Vectors, best_of, nearest
from plmdb.searching.index import nearest_in_graph, nearest_in_lists
from plmdb.searching.predict import Comparer
from plmdb.searching.query import Query
from plmdb.searching.target import Target

if TYPE_CHECKING:
    from plmdb.scoring.device import Device

VECTORS_PER_BATCH = 256
REGION = 130  # residues
_MEANS_PER_BLOCK = 2048
_LARGEST_BLOCK = 2**17  # proteins: about a second, so that little work is in flight when a search is killed


def _regions(vectors: Vectors, length: int) -> Vectors:
    """A protein's vectors as if each run of windows were a protein. The first also has the whole protein's vector."""
    windows = len(vectors.values) - 1
    count = max(min(round(length / REGION), windows), 1)
    return vectors._replace(offsets=np.array([0, *(1 + windows * i // count for i in range(1, count + 1))]))


def in_turns(items: NDArray[Any], groups: NDArray[Any]) -> NDArray[Any]:
    """The first of each group, then the second of each, and so on."""
    order = groups.argsort(kind="stable")
    turns = np.arange(len(items)) - groups[order].searchsorted(groups[order])
    return items[order[np.lexsort((order, turns))]]


class Schedule(NamedTuple):
    """A task compares one batch of queries with one block of targets."""

    batches: Iterable[list[Query]]
    blocks: list[range]


class ByWindows:
    """Scores a pair by its best two vectors, as a z-score."""

    column = "prefilter_score"

    def __init__(self, target: Target, probes: int | None, device: "Device | None" = None) -> None:
        self._target, self._probes, self._device = target, probes, device

    @staticmethod
    def _vectors(query: Query) -> Vectors:
        assert query.vectors
        return query.vectors

    def schedule(self, queries: Sequence[Query], rows: range, most_queries: int, threads: int) -> Schedule:
        """Few queries are spread over the threads by smaller batches, or else by smaller blocks."""
        first = [queries[row] for row in rows[:VECTORS_PER_BATCH]]
        vectors = sum(len(self._vectors(query).values) for query in first) * len(rows) // len(first)
        batch_size, block_size = VECTORS_PER_BATCH, len(self._target)
        if self._target.index:  # gains nothing from large batches
            batch_size = min(VECTORS_PER_BATCH // 4, vectors // threads)
        else:
            shares = threads if vectors <= VECTORS_PER_BATCH and not self._device else 1
            block_size = min(-(-block_size // shares), _LARGEST_BLOCK)
        least_cost = VECTORS_PER_BATCH // most_queries
        every = itertools.chain(first, map(queries.__getitem__, rows[len(first) :]))
        batches = batched(every, lambda query: max(len(self._vectors(query).values), least_cost), batch_size)
        return Schedule(batches, list(chunks(range(len(self._target)), block_size)))

    def nearest(self, queries: Sequence[Query], block: range, count: int) -> list[list[Neighbours]]:
        """For each query, the neighbours of each of its regions."""
        regions, targets = (
            [_regions(self._vectors(query), len(query.letters)) for query in queries],
            self._target.vectors,
        )
        if index := self._target.index:
            return [
                [
                    nearest_in_lists(index, query.part(i, i + 1), targets, count, self._probes)
                    for i in range(len(query.offsets) - 1)
                ]
                for query in regions
            ]
        scan = self._device.nearest if self._device else nearest
        found = iter(scan(Vectors.join(regions), targets, block.start, block.stop, count))
        return [list(itertools.islice(found, len(query.offsets) - 1)) for query in regions]

    def in_turns_by_region(self, query: Query, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The first of the rows that match each region best, then the second, and so on."""
        regions = _regions(self._vectors(query), len(query.letters))
        parts = (regions.part(i, i + 1) for i in range(len(regions.offsets) - 1))
        return in_turns(rows, np.argmax([self._target.vector_scores(part, rows)[:, 1] for part in parts], axis=0))

    def nearest_of_one(self, query: Query, count: int) -> Neighbours:
        """In the whole target, on the calling thread."""
        blocks = self.schedule([query], range(1), 1, 1).blocks
        return best_of([region for block in blocks for region in self.nearest([query], block, count)[0]], count)

    def scores(self, query: Query, rows: NDArray[np.int64]) -> Floats:
        return self._target.vector_scores(self._vectors(query), rows)[:, 1]


class ByWholeProteins:
    """Scores a pair by the similarity of its whole-protein vectors."""

    column = "similarity"

    def __init__(self, target: Target, probes: int | None, comparer: Comparer) -> None:
        self._target, self._probes, self._comparer = target, probes, comparer

    def schedule(self, queries: Sequence[Query], rows: range, most_queries: int, threads: int) -> Schedule:
        """BLAS rounds by the shape of a batch, so batches are cut at the same rows whichever are asked for."""
        starts = range(rows.start // most_queries * most_queries, rows.stop, most_queries)
        batches = ([queries[row] for row in range(len(queries))[start : start + most_queries]] for start in starts)
        block_size = len(self._target) if self._target.index else _MEANS_PER_BLOCK
        return Schedule(batches, list(chunks(range(len(self._target)), block_size)))

    def nearest(self, queries: Sequence[Query], block: range, count: int) -> list[list[Neighbours]]:
        """Each query is one region."""
        if index := self._target.index:
            found = nearest_in_graph(index, np.stack([query.whole for query in queries]), count, self._probes)
            pairs = zip(queries, found, strict=True)
            return [[best_of([Neighbours(rows, self.scores(query, rows))], count)] for query, rows in pairs]
        rows, beaten = np.array(block), max(len(block) - count, 0)
        similarities = self._comparer.block(queries, rows)["similarity"]
        floors = np.partition(similarities, beaten, axis=1)[:, beaten]
        return [
            [best_of([Neighbours(rows, scores).where(scores >= floor)], count)]
            for scores, floor in zip(similarities, floors, strict=True)
        ]

    def scores(self, query: Query, rows: NDArray[np.int64]) -> Floats:
        return self._comparer.pairs(query, rows)["similarity"]
