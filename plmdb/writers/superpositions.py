"""How well the alignments of a batch of hits superpose their structures."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.coordinates import Coordinates, Points, modelled
from plmdb.kernels.distances import lddt
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY
from plmdb.scoring.hits import Hits
from plmdb.scoring.tmalign import FEWEST_POINTS, Superposition, Task, superposed


def _task(query: Points, target: Points, starts: NDArray[Any], steps: NDArray[np.uint32]) -> Task | None:
    """Of the residues that have coordinates; None if too few of those are paired."""
    if not (len(query) and len(target)):
        return None
    operations = np.repeat(steps & 3, steps >> 2)
    used = np.array([operations != TARGET_ONLY, operations != QUERY_ONLY])
    pairs = (used.cumsum(axis=1) - 1 + starts[:, None])[:, operations == PAIR]
    places = modelled(query), modelled(target)
    pairs = pairs[:, np.isin(pairs[0], places[0]) & np.isin(pairs[1], places[1])]
    if pairs.shape[1] < FEWEST_POINTS:
        return None
    among_modelled = np.array([own.searchsorted(side) for own, side in zip(places, pairs, strict=True)])
    return Task(query[places[0]], target[places[1]], among_modelled)


def _aligned_part(task: Task) -> Task:
    assert task.pairs is not None
    first, last = task.pairs[:, 0], task.pairs[:, -1] + 1
    return Task(task.query[first[0] : last[0]], task.target[first[1] : last[1]], task.pairs - first[:, None])


def _lddt(task: Task) -> float:
    assert task.pairs is not None
    partners = np.full(len(task.query), -1)
    partners[task.pairs[0]] = task.pairs[1]
    return lddt(task.query, task.target, partners)


class Superpositions:
    """A hit of which one side has no structure gets NaN."""

    def __init__(
        self, query: Coordinates, target: Coordinates, hits: Hits, backtraces: list[Any], threads: int
    ) -> None:
        columns, self._threads = hits.columns, threads
        starts = np.column_stack([columns["query_start"], columns["target_start"]])
        every = map(
            _task, map(query.__getitem__, hits.queries), map(target.__getitem__, columns["target"]), starts, backtraces
        )
        self._count = len(backtraces)
        self._tasks = {hit: task for hit, task in enumerate(every) if task}

    @cached_property
    def _of_whole_chains(self) -> list[Superposition]:
        return superposed(list(self._tasks.values()), self._threads)

    def _of_aligned_parts(self) -> list[Superposition]:
        return superposed(list(map(_aligned_part, self._tasks.values())), self._threads)

    def scores(self, name: str) -> NDArray[np.float64]:
        values: dict[str, Callable[[], list[float]]] = {
            "qtmscore": lambda: [found.by_query for found in self._of_whole_chains],
            "ttmscore": lambda: [found.by_target for found in self._of_whole_chains],
            "rmsd": lambda: [found.rmsd for found in self._of_whole_chains],
            "alntmscore": lambda: [max(found.by_query, found.by_target) for found in self._of_aligned_parts()],
            "lddt": lambda: list(map(_lddt, self._tasks.values())),
        }
        column = np.full(self._count, np.nan)
        column[list(self._tasks)] = values[name]()
        return column

    def drawing(self, hit: int) -> dict[str, Any] | None:
        """For the report: the two chains in tenths of an angstrom, each with its aligned range."""
        if not (task := self._tasks.get(hit)):
            return None
        found = self._by_hit[hit]
        centre = task.query[found.pairs[0]].mean(axis=0)
        chains = task.query - centre, (task.target - found.shift) @ found.rotation - centre
        return {
            "chains": [np.rint(10 * chain).astype(int).tolist() for chain in chains],
            "aligned": found.pairs[:, [0, -1]].tolist(),
            "tm": round(found.by_query, 2),
            "rmsd": round(found.rmsd, 1),
        }

    @cached_property
    def _by_hit(self) -> dict[int, Superposition]:
        return dict(zip(self._tasks, self._of_whole_chains, strict=True))
