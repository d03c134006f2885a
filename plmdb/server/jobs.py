"""The queue. Jobs take turns, a few queries at a time, and their hits wait on disk until they expire."""

import logging
import secrets
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from plmdb.batching import runs
from plmdb.db.sequences import Sequences
from plmdb.parallel import Workers
from plmdb.scoring.hits import Hits
from plmdb.server.requests import Submission, read_queries
from plmdb.writers.columns import Rows

log = logging.getLogger(__name__)

MOST_WAITING = 16  # jobs that are not done; half of them may need more than one turn
KEPT_SECONDS = 24 * 3600
MOST_KEPT, MOST_KEPT_BYTES = 2000, 2**32
_TURN_RESIDUES = 1500
_QUERY_COST = 100  # residues; a peptide too has the whole target scanned


class BusyError(Exception):
    """The queue is full."""


class Job:
    def __init__(self, submitted: Submission, parent: Path) -> None:
        self.id = secrets.token_urlsafe(16)
        self.search, self.warnings, self.count = submitted.search, submitted.warnings, len(submitted.queries)
        self.state, self.error, self.done, self.bytes, self.ended = "waiting", "", 0, 0, 0.0
        self.finished: Future[None] = Future()
        self.finished.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self.turns = deque(runs((np.diff(submitted.queries.offsets) + _QUERY_COST).tolist(), _TURN_RESIDUES))
        self.is_large = len(self.turns) > 1
        self._folder, self._parts = parent / self.id, 0
        self._submitted: Submission | None = submitted

    def status(self) -> dict[str, Any]:
        facts = {"id": self.id, "state": self.state, "queries": self.count, "done": self.done}
        return facts | {"warnings": self.warnings} | ({"error": self.error} if self.error else {})

    def take_turn(self, workers: Workers) -> None:
        assert self._submitted
        rows, (_, text, queries, _) = self.turns.popleft(), self._submitted
        if not rows.start:
            self._folder.mkdir()
            self.bytes += (self._folder / "query").write_bytes(text.encode())
        part = Sequences.in_memory([queries[row] for row in rows], list(map(queries.id, rows)))
        with workers.working():
            for hits in self.search.hits(part, workers):
                arrays = {"counts": hits.counts, **hits.columns}
                save_file({name: np.ascontiguousarray(own) for name, own in arrays.items()}, self._part(self._parts))
                self.bytes, self._parts = self.bytes + self._part(self._parts).stat().st_size, self._parts + 1
        self.done = rows.stop

    def _part(self, number: int) -> Path:
        return self._folder / str(number)

    def end(self, state: str) -> None:
        self.state, self.ended, self._submitted = state, time.monotonic(), None
        self.turns.clear()
        self.finished.set_result(None)

    def rows(self) -> Iterator[Rows]:
        """Of a job that is done."""
        queries, first = read_queries((self._folder / "query").read_bytes().decode(), Counter()), 0
        for number in range(self._parts):
            columns = load_file(self._part(number))
            hits = Hits(first, columns.pop("counts"), columns)
            first += len(hits.counts)
            yield Rows(queries, self.search.pipeline.target.sequences, hits, mmseqs=False)

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class Jobs:
    """As a context, it has one thread for each core that takes the next job's turn."""

    def __init__(self, folder: Path, workers: Workers) -> None:
        self._folder, self._workers = folder, workers
        self._jobs: dict[str, Job] = {}  # the oldest first
        self._line: deque[Job] = deque()
        self._unfinished: set[Job] = set()
        self._changed, self._is_open = threading.Condition(), True
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(workers.threads)]

    def __enter__(self) -> "Jobs":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    @property
    def unfinished(self) -> int:
        return len(self._unfinished)

    def check_room(self, is_large: bool = False) -> None:
        with self._changed:
            large = sum(job.is_large for job in self._unfinished)
            if len(self._unfinished) >= MOST_WAITING or (is_large and large >= MOST_WAITING // 2):
                raise BusyError

    def add(self, submitted: Submission) -> Job:
        job = Job(submitted, self._folder)
        with self._changed:
            self.check_room(job.is_large)
            self._jobs[job.id] = job
            self._unfinished.add(job)
            self._line.append(job)
            self._changed.notify()
        return job

    def find(self, name: str) -> Job | None:
        with self._changed:
            self._expire()
            return self._jobs.get(name)

    def remove(self, job: Job) -> None:
        """One that is having its turn ends after that."""
        with self._changed:
            self._jobs.pop(job.id, None)
            if job in self._line:
                self._line.remove(job)
                self._end(job, "cancelled")
            if job not in self._unfinished:
                job.delete()

    def _end(self, job: Job, state: str) -> None:
        self._unfinished.remove(job)
        job.end(state)
        if state != "done":
            job.delete()

    def _expire(self) -> None:
        excess_jobs = len(self._jobs) - MOST_KEPT
        excess_bytes = sum(job.bytes for job in self._jobs.values()) - MOST_KEPT_BYTES
        for job in [job for job in self._jobs.values() if job.ended]:
            if excess_jobs > 0 or excess_bytes > 0 or time.monotonic() - job.ended > KEPT_SECONDS:
                self.remove(job)
                excess_jobs, excess_bytes = excess_jobs - 1, excess_bytes - job.bytes

    def _next(self) -> Job | None:
        with self._changed:
            while self._is_open and not self._line:
                self._changed.wait(60)
                self._expire()
            return self._line.popleft() if self._is_open else None

    def _work(self) -> None:
        while job := self._next():
            job.state = "running"
            try:
                job.take_turn(self._workers)
            except Exception:  # the server goes on, and only its log may name its files
                log.exception("A search failed")
                job.error = "the search failed; the server's log says why"
            if job.bytes > MOST_KEPT_BYTES // 4:
                job.error = f"the hits take more than {MOST_KEPT_BYTES // 2**22:,} MB; lower evalue or max_accept"
            with self._changed:
                if job.id not in self._jobs:
                    self._end(job, "cancelled")
                elif job.error or not job.turns:
                    self._end(job, "failed" if job.error else "done")
                    self._expire()
                else:
                    self._line.append(job)
