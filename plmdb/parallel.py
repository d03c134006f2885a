"""One worker thread per core. Kernels release the GIL, and BLAS is held to the calling thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
ROWS_AT_ONCE = 2**16


def usable_cores() -> int:
    """Those that the process may run on, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


class _SingleThreadedBlas:
    """Pools overlap without nesting, so the first to start sets the limit and the last lifts it."""

    def __init__(self) -> None:
        self._users, self._guard = 0, threading.RLock()
        self._libraries: Any = None

    def __enter__(self) -> None:
        with self._guard:
            if not self._users:
                self._libraries = self._libraries or ThreadpoolController()
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()


def ordered_map(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None) -> Iterator[Outcome]:
    """Like `map`, on threads, and never more than a few items ahead of the consumer."""
    threads = threads or usable_cores()
    pending: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(threads)
    with _single_threaded_blas:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                while pending and (len(pending) > 4 * threads or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def chunks(rows: range, size: int = 0) -> Iterator[range]:
    size = size or ROWS_AT_ONCE
    return (rows[start : start + size] for start in range(0, len(rows), size))


def batched(items: Iterable[Item], cost: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Consecutive items that cost at most `limit` together, or one item."""
    batch: list[Item] = []
    total = 0
    for item in items:
        own = cost(item)
        if batch and total + own > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += own
    if batch:
        yield batch


def runs(costs: Iterable[int], limit: int, first: int = 0) -> Iterator[range]:
    """The positions of `batched`, counted from `first`."""
    for batch in batched(costs, int, limit):
        yield range(first, first := first + len(batch))


def sizes(offsets: Any, rows: range) -> Iterator[int]:
    """Of these rows, without an array as long as they are."""
    for part in chunks(rows):
        own = offsets[part.start : part.stop + 1]
        yield from (own[1:] - own[:-1]).tolist()
