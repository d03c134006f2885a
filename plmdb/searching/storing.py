"""Store a step's hits as a result, unless the same work is stored there already."""

import logging
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from plmdb import __version__
from plmdb.db import results
from plmdb.db.coordinates import required_coordinates
from plmdb.embedding.plan import Purpose
from plmdb.options import FILE_OPTIONS, StrPath
from plmdb.parallel import Workers
from plmdb.readers.mmseqs_results import AnyResult
from plmdb.scoring.hits import HITS_PER_BATCH, Hits
from plmdb.searching.pipeline import Pipeline
from plmdb.searching.prefilter import most_candidates
from plmdb.searching.query import Queries
from plmdb.storage.digests import file_digest, fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.jobs import Job, Part, run_job

log = logging.getLogger(__name__)

_BYTES_PER_ALIGNMENT = 140  # with 20 steps in its backtrace


@dataclass(frozen=True)
class _ResultJob(Job):
    queries: Queries
    find: Callable[[Queries, range, Workers], Iterable[Hits]]
    facts: dict[str, Any]
    bytes_per_query: float

    unit_residues = 2**15

    @property
    def offsets(self) -> NDArray[Any]:
        return self.queries.sequences.offsets

    def disk(self, rows: range) -> float:
        return self.bytes_per_query * len(rows)

    def append(self, draft: Draft, rows: range, part: Part | None, workers: Workers) -> None:
        if part:
            in_part = range(rows.start - part.first_row, rows.stop - part.first_row)
            batches: Iterable[Hits] = results.Result(part.layer).batches(HITS_PER_BATCH, rows=in_part)
        else:
            batches = self.find(self.queries, rows, workers) if rows else []
        done = rows.start
        for hits in batches:
            results.append_hits(draft, hits)
            done += len(hits.counts)
            draft.reached(row=done)

    def finish(self, draft: Draft) -> dict[str, Any]:
        return self.facts


def _bytes_per_query(queries: int, pipeline: Pipeline, output: Path, source: AnyResult | None) -> float:
    """How many pairs pass a filter cannot be known, so a disk that could not take them all gets a warning."""
    options = pipeline.options
    pairs = most_candidates(options.prefilter, pipeline.target)
    if source:
        pairs = len(source.layer["target"]) // queries if isinstance(source, results.Result) else 0
    if not pipeline.scoring and options.predict.min_similarity is None:
        return 8 + 8 * pairs
    most = queries * min(pairs, options.align.max_accept or pairs) * _BYTES_PER_ALIGNMENT
    if most > (free := shutil.disk_usage(next(filter(Path.exists, (output, *output.parents)))).free):
        log.warning("%s: may need up to %d MB, and %d MB are free", output, most // 1e6 + 1, free // 1e6)
    return 16


def store(
    step: Purpose,
    queries: Queries,
    pipeline: Pipeline,
    output: StrPath,
    workers: Workers,
    source: AnyResult | None = None,
) -> None:
    """Run the pipeline's method of that name, on the pairs in `source` if it takes some."""
    find = getattr(pipeline, step)
    if step in ("predict", "align"):
        find = partial(find, source=source)
    options, resources = pipeline.options.that_decide_the_hits(), pipeline.options.resources
    options |= {name: file_digest(options[name]) for name in FILE_OPTIONS if options[name]}
    inputs = [queries.fingerprints(), pipeline.target.fingerprints(), source and source.fingerprint]
    if pipeline.scoring:
        options["evalue"] = pipeline.evalue
    if options["scoring"] == "tmalign":
        sides = queries.sequences, pipeline.target.sequences
        inputs += [required_coordinates(side, "TM-align").layer.fingerprint for side in sides]
    identity = fingerprint(step, __version__, options, *inputs)
    facts = results.describe_sides(queries.sequences, pipeline.target.sequences)
    facts |= {"step": step, "options": options, "scoring": pipeline.scoring or (source.scoring if source else "")}
    path = resources.shared_path(output)
    disk = _bytes_per_query(len(queries), pipeline, path.absolute(), source)
    run_job(_ResultJob(path, results.NAME, identity, resources, queries, find, facts, disk), workers)
