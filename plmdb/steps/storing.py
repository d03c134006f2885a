"""Store a step's hits as a result, unless the same work is stored there already."""

import logging
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from plmdb import __version__
from plmdb.db import results
from plmdb.db.draft import Draft
from plmdb.db.layer import Layer, StrPath, file_digest, fingerprint
from plmdb.exchange.mmseqs_results import AnyResult
from plmdb.options import HOW_IT_RUNS
from plmdb.scoring.hits import Hits
from plmdb.steps import jobs
from plmdb.steps.sides import Sides

log = logging.getLogger(__name__)

HITS_PER_BATCH = 2**15
_BYTES_PER_ALIGNMENT = 140  # with 20 steps in its backtrace
Find = Callable[[Sides], Iterable[Hits]]  # for the queries `Sides.rows`


@dataclass(frozen=True)
class _ResultJob(jobs.Job):
    sides: Sides
    find: Find
    facts: dict[str, Any]
    bytes_per_query: float

    unit_residues = 2**15

    def disk(self, rows: range) -> float:
        return self.bytes_per_query * len(rows)

    def append(self, draft: Draft, rows: range, part: Layer | None, first: int) -> None:
        if part:
            own = range(rows.start - first, rows.stop - first)
            batches: Iterable[Hits] = results.Result(part).batches(HITS_PER_BATCH, rows=own)
        else:
            batches = self.find(replace(self.sides, only=rows)) if rows else []
        done = rows.start
        for hits in batches:
            results.append_hits(draft, hits)
            draft.reached(row=(done := done + len(hits.counts)))

    def finish(self, draft: Draft) -> dict[str, Any]:
        return self.facts


def _bytes_per_query(sides: Sides, output: Path, is_filtered: bool, source: AnyResult | None) -> float:
    """How many pairs pass a filter cannot be known, so a disk that could not take them all gets a warning."""
    queries = len(sides.query.sequences)
    pairs = sides.most_candidates
    if source:
        pairs = len(source.layer["target"]) // queries if isinstance(source, results.Result) else 0
    if not is_filtered:
        return 8 + 8 * pairs
    most = queries * min(pairs, sides.options.max_accept or pairs) * _BYTES_PER_ALIGNMENT
    if most > (free := shutil.disk_usage(next(filter(Path.exists, (output, *output.parents)))).free):
        log.warning("%s: may need up to %d MB, and %d MB are free", output, most // 1e6 + 1, free // 1e6)
    return 16


def store(
    step: str, sides: Sides, output: StrPath, find: Find, source: AnyResult | None = None, scoring: str = ""
) -> None:
    results.check_result_path(output)
    options = {name: value for name, value in asdict(sides.options).items() if name not in HOW_IT_RUNS}
    options |= {name: file_digest(options[name]) for name in ("predictor", "mmseqs_hits") if options[name]}
    identity = fingerprint(step, __version__, options, sides.fingerprints(), source and source.fingerprint)
    facts = results.describe_sides(sides.query.sequences, sides.target.sequences)
    facts |= {"step": step, "options": options, "scoring": scoring or (source.scoring if source else "")}
    path, is_filtered = sides.options.shared_path(output), bool(scoring) or sides.options.min_similarity is not None
    disk = _bytes_per_query(sides, path.absolute(), is_filtered, source)
    jobs.run(_ResultJob(path, results.NAME, identity, sides.query.sequences, sides.options, sides, find, facts, disk))
