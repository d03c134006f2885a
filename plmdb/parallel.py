"""The threads of a command. Kernels release the GIL, and BLAS is held to the calling thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from plmdb.memory import Size, threads_within

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_TASKS_AHEAD = 4  # for each thread
_ADDRESS_SPACE_PER_THREAD = 2**27  # its malloc arena, its stack and BLAS's buffer


def _cpu_quotas(root: Path) -> Iterator[int]:
    """In cores, of the process's control groups and those above them, in version 2 or 1."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        below = Path(group.lstrip("/"))
        for folder in (below, *below.parents):
            with suppress(OSError, ValueError):  # no quota here
                quota, period = map(int, " ".join((mount / folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield -(-quota // period)


def usable_cores(root: Path = Path("/")) -> int:
    """Those that the process may run on, within a container's or a job's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError):  # no control groups
        cores = min([cores, *_cpu_quotas(root)])
    return cores


def _default_threads() -> int:
    """Under `ulimit -v`, the threads may take half of the address space."""
    import resource  # Windows lacks it, and must get as far as the advice to use WSL

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return usable_cores()
    return max(min(usable_cores(), limit // 2 // _ADDRESS_SPACE_PER_THREAD), 1)


class _SingleThreadedBlas:
    """Commands overlap without nesting, so the first to start sets the limit and the last lifts it."""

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


class Workers:
    """One pool for all the steps of a command, or all the searches of a `Searcher`.

    The caller counts as one of the threads: inside `working` it holds a core, and it runs tasks while it waits for
    them. So no more than `threads` are ever busy, however many steps are chained and however many callers there are.
    """

    def __init__(self, threads: int | None = None, memory_limit: Size = None) -> None:
        self.memory_limit = memory_limit
        self.threads = threads_within(memory_limit, threads or _default_threads())
        self._helpers = ThreadPoolExecutor(max(self.threads - 1, 1))  # it starts threads as tasks come
        self._tasks: deque[tuple[Future[Any], Callable[[Any], Any], Any]] = deque()
        self._busy, self._core_freed = 0, threading.Condition()

    def reserve(self, shared: int = 0, each: int = 0) -> None:
        """Keep to as many threads as fit, if the work needs `shared` bytes, and `each` more than usual on each."""
        self.threads = threads_within(self.memory_limit, self.threads, shared, each)

    @contextmanager
    def _core(self) -> Iterator[None]:
        with self._core_freed:
            self._core_freed.wait_for(lambda: self._busy < self.threads)
            self._busy += 1
        try:
            yield
        finally:
            with self._core_freed:
                self._busy -= 1
                self._core_freed.notify()

    @contextmanager
    def working(self) -> Iterator["Workers"]:
        with self._core(), _single_threaded_blas:
            yield self

    def _run_a_task(self) -> bool:
        """False if none was waiting."""
        try:
            future, work, item = self._tasks.popleft()
        except IndexError:
            return False
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)
            if not isinstance(error, Exception):  # Ctrl-C
                raise
        return True

    def _help(self) -> None:
        with self._core():
            self._run_a_task()

    def _outcome(self, future: Future[Outcome]) -> Outcome:
        while not future.done() and self._run_a_task():
            pass
        return future.result()

    def map(self, work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        """Like `map`, and never more than a few items ahead of the consumer. `work` must not call it."""
        if self.threads == 1:
            yield from map(work, items)
            return
        pending: deque[Future[Outcome]] = deque()
        try:
            for item in items:
                pending.append(Future())
                self._tasks.append((pending[-1], work, item))
                self._helpers.submit(self._help)
                while pending and (len(pending) > _TASKS_AHEAD * self.threads or pending[0].done()):
                    yield self._outcome(pending.popleft())
            while pending:
                yield self._outcome(pending.popleft())
        finally:
            wait([future for future in pending if not future.cancel()])
