"""TM-align, through tmtools. It holds the GIL, so it runs in processes, which import only this file."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError, require

FEWEST_POINTS = 3
MOST_CELLS = 10**8  # about 2 GB
_one_at_a_time = threading.Lock()  # two threads that make its first call together wait for each other for ever


class Task(NamedTuple):
    """Two chains as [residue, 3]. With `pairs` of their positions, as [2, pair], that alignment is kept."""

    query: NDArray[Any]
    target: NDArray[Any]
    pairs: NDArray[Any] | None = None


class Superposition(NamedTuple):
    pairs: NDArray[Any]
    by_query: float  # the TM-score, normalised by that chain's length
    by_target: float
    rmsd: float
    rotation: NDArray[Any]  # with `shift`, it moves the query onto the target
    shift: NDArray[Any]


def gapped(pairs: NDArray[Any], lengths: Sequence[int]) -> NDArray[np.bool_]:
    """[side, column]: whether that side has a residue in each column of the alignment with these pairs."""
    skipped = np.diff(pairs, axis=1, prepend=-1, append=np.array(lengths)[:, None]) - 1
    counts = np.vstack([skipped, np.ones_like(skipped[0])]).T.ravel()[:-1]
    kinds = np.tile([[True, False, True], [False, True, True]], len(skipped[0]))[:, :-1]
    return kinds.repeat(counts, axis=1)


def _superposed(task: Task) -> Superposition:
    chains, alignment = [np.asarray(chain, np.float64) for chain in task[:2]], None
    if task.pairs is not None:
        rows = np.where(gapped(task.pairs, list(map(len, chains))), b"A", b"-")
        alignment = [row.tobytes().decode() for row in rows]
    with _one_at_a_time:
        found = require("tmtools", "structures").tm_align(*chains, *("A" * len(chain) for chain in chains), alignment)
    used = np.array([np.frombuffer(row.encode(), np.uint8) != ord("-") for row in (found.seqxA, found.seqyA)])
    pairs = (used.cumsum(axis=1) - 1)[:, used.all(axis=0)]
    return Superposition(pairs, found.tm_norm_chain1, found.tm_norm_chain2, found.rmsd, found.u, found.t)


def superposed(tasks: Sequence[Task], processes: int) -> list[Superposition]:
    """Each chain, and each given alignment, needs at least FEWEST_POINTS."""
    cells = [len(task.query) * len(task.target) for task in tasks]
    if max(cells, default=0) > MOST_CELLS:
        raise PlmdbError(f"TM-align takes at most {MOST_CELLS:,} pairs of residues; split the longest chains")
    if processes == 1 or not tasks:
        return list(map(_superposed, tasks))
    pool = require("loky", "structures").get_reusable_executor(processes)
    return list(pool.map(_superposed, tasks, chunksize=1 + len(tasks) // (16 * processes)))
