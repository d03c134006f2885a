"""Long work on a database's rows: resumable, and divided among the shards of a job array or a cluster.

A unit of work is a run of rows. A shard or a worker stores its unit as a *part*, a layer of its own.
The final layer is written in row order, from the parts where there are any, and by doing the work elsewhere.
"""

import bisect
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.options import Resources, parse_shard
from plmdb.parallel import Workers
from plmdb.storage.cluster import run_on_cluster
from plmdb.storage.digests import fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.layer import Layer, intact_layer, is_current, layer_names, manifest_path, read_manifest
from plmdb.storage.writer import check_disk, commit, draft_layer, drafts, remove_layer

log = logging.getLogger(__name__)

_MOST_UNITS = 1024
_FEWEST_UNITS = 8  # even a small job should reach several workers


class Part(NamedTuple):
    layer: Layer
    first_row: int


@dataclass(frozen=True)
class Job(ABC):
    """It is sent to a cluster's workers, and so holds only what can be pickled."""

    database: Path
    name: str  # of the layer that it writes
    identity: str  # that layer's fingerprint
    resources: Resources

    unit_residues = 2**16  # enough to outweigh what starting a unit costs

    @property
    @abstractmethod
    def offsets(self) -> NDArray[Any]:
        """Where each row's residues begin, and the last one's end."""

    @property
    def rows(self) -> range:
        return range(len(self.offsets) - 1)

    @abstractmethod
    def disk(self, rows: range) -> float:
        """The bytes that these rows will surely need."""

    @abstractmethod
    def append(self, draft: Draft, rows: range, part: Part | None, workers: Workers) -> None:
        """Add these rows to the draft, from the `part` if there is one, and tell it each `row` that is `reached`."""

    @abstractmethod
    def finish(self, draft: Draft) -> dict[str, Any]:
        """The manifest's facts."""


def share(offsets: NDArray[Any], number: int, count: int) -> range:
    """Of `count` runs of rows with about equally many residues, the one with this number, from 1."""
    return range(*(bisect.bisect_left(offsets, int(offsets[-1]) * i // count) for i in (number - 1, number)))


def _part_name(job: Job, rows: range) -> str:
    return f"part-{rows.start}-{rows.stop}-{job.name}"


def _parts(job: Job, names: list[str]) -> list[range]:
    found = filter(None, (re.fullmatch(rf"part-(\d+)-(\d+)-{re.escape(job.name)}", name) for name in names))
    return sorted((range(int(match[1]), int(match[2])) for match in found), key=lambda rows: rows.start)


def _finished_parts(job: Job) -> list[range]:
    finished = []
    for rows in _parts(job, layer_names(job.database, "part-")):
        with suppress(PlmdbError, FileNotFoundError):
            if read_manifest(job.database, _part_name(job, rows))["fingerprint"] == _part_identity(job, rows):
                finished.append(rows)
    return finished


def _part_identity(job: Job, rows: range) -> str:
    return fingerprint(job.identity, rows.start, rows.stop)


def _tiles(rows: range, parts: list[range]) -> Iterator[tuple[range, range | None]]:
    """Runs that make up `rows`, each with the part that holds it, if one does."""
    at = rows.start
    for part in parts:
        if at < min(part.start, rows.stop):
            yield range(at, at := min(part.start, rows.stop)), None
        if at < min(part.stop, rows.stop):
            yield range(at, at := min(part.stop, rows.stop)), part
    if at < rows.stop:
        yield range(at, rows.stop), None


def _missing(rows: range, parts: list[range]) -> int:
    return sum(len(tile) for tile, part in _tiles(rows, parts) if part is None)


def _remaining(job: Job, draft: Draft, rows: range) -> range:
    done = draft.state.get("row", rows.start)
    if not isinstance(done, int) or not rows.start <= done <= rows.stop:
        raise PlmdbError(f"{draft.folder}: does not fit {job.database}; remove it")
    if draft.state:
        log.info("%s: continuing after %s proteins", job.database, f"{done - rows.start:,}")
    return range(done, rows.stop)


def _has_layer(job: Job) -> bool:
    """Unlike `is_current`, this reads no data, which every shard would otherwise do."""
    database, name = job.database, job.name
    return manifest_path(database, name).exists() and read_manifest(database, name)["fingerprint"] == job.identity


def _write_part(job: Job, rows: range, workers: Workers, wait: bool) -> None:
    name, identity = _part_name(job, rows), _part_identity(job, rows)
    with draft_layer(job.database, name, resume=identity, wait=wait) as draft:
        if not (_has_layer(job) or is_current(job.database, name, identity)):
            remaining = _remaining(job, draft, rows)
            check_disk(job.database, job.disk(remaining))
            job.append(draft, remaining, None, workers)
            commit(draft, identity, **job.finish(draft))


def _write_unit(job: Job, rows: range) -> None:
    """On a cluster's worker. A unit that is run again waits, in case its first worker is still alive."""
    with job.resources.workers().working() as workers:
        _write_part(job, rows, workers, wait=True)


def _distribute(job: Job, rows: range) -> None:
    offsets, parts = job.offsets, _finished_parts(job)
    count = min(max(int(offsets[-1]) // job.unit_residues, _FEWEST_UNITS), _MOST_UNITS)
    units = [share(offsets, number, count) for number in range(1, count + 1)]
    units = [unit for unit in units if _missing(range(max(unit.start, rows.start), unit.stop), parts)]
    check_disk(job.database, job.disk(rows) + sum(map(job.disk, units)))
    assert job.resources.scheduler
    run_on_cluster(job.resources.scheduler, partial(_write_unit, job), units, f"Writing {job.name}")


def _write_layer(job: Job, workers: Workers) -> None:
    """Shards that end together take turns, and the later one finds the layer there."""
    is_shard = bool(job.resources.shard)
    with draft_layer(job.database, job.name, resume=job.identity, wait=is_shard) as draft:
        if not (is_shard and _has_layer(job)):
            remaining = _remaining(job, draft, job.rows)
            if job.resources.scheduler:
                _distribute(job, remaining)
            check_disk(job.database, job.disk(remaining))
            if parts := _finished_parts(job):
                log.info("%s: joining %d parts", job.database, len(parts))
            for rows, part in _tiles(remaining, parts):
                layer = intact_layer(job.database, _part_name(job, part)) if part else None
                job.append(draft, rows, Part(layer, part.start) if layer and part else None, workers)
            commit(draft, job.identity, **job.finish(draft))


def _remove_parts(job: Job) -> None:
    for rows in set(_parts(job, layer_names(job.database, "part-") + drafts(job.database))):
        with suppress(PlmdbError):  # its writer will remove it, or it is not ours
            remove_layer(job.database, _part_name(job, rows))


def run_job(job: Job, workers: Workers) -> bool:
    """Whether the layer is complete, which after one shard it need not be."""
    if _has_layer(job) if job.resources.shard else is_current(job.database, job.name, job.identity):
        log.info("%s: its %s layer is up to date", job.database, job.name)
    else:
        if job.resources.shard:
            if rows := share(job.offsets, *parse_shard(job.resources.shard)):
                _write_part(job, rows, workers, wait=False)
            missing = _missing(job.rows, _finished_parts(job))
            if missing and not _has_layer(job):
                log.info(
                    "%s: %s proteins are left to other shards; the last to end joins them", job.database, f"{missing:,}"
                )
                return False
        _write_layer(job, workers)
    _remove_parts(job)
    return True
