"""What the search commands share."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from plmdb.commands.createdb import createdb
from plmdb.db.results import check_result_path
from plmdb.embedding.plan import EmbeddingPlan, Holdings, Purpose
from plmdb.keywords import EasyKeywords
from plmdb.options import SearchOptions, StrPath
from plmdb.parallel import Workers
from plmdb.readers.mmseqs import MmseqsDatabase, is_mmseqs
from plmdb.readers.mmseqs_results import open_result
from plmdb.scoring.hits import Hits
from plmdb.searching.pipeline import Pipeline
from plmdb.searching.preparing import plan_search, prepare_search
from plmdb.searching.query import Queries
from plmdb.searching.storing import store
from plmdb.storage.digests import file_digest
from plmdb.writers.files import refuse_overwrite
from plmdb.writers.table import Layout

_PREFIX = "plmdb-"


def run_step(
    step: Purpose, query: StrPath, target: StrPath, result: StrPath | None, output: StrPath, options: SearchOptions
) -> None:
    """Store a step's hits. It works on the pairs in `result`, if that is given."""
    query_db, target_db = Holdings.open(query), Holdings.open(target)
    source = None
    if result:
        source = open_result(result, query_db.sequences, target_db.sequences)
        refuse_overwrite(output, result)
    check_result_path(output)
    plan = plan_search(query_db, target_db, options, step)
    with options.resources.workers().working() as workers:
        queries, pipeline = prepare_search(plan, options, workers, prefilters=not source)
        store(step, queries, pipeline, output, workers, source)


def _as_database(source: StrPath, folder: Path) -> Holdings:
    if Path(source).is_dir():
        return Holdings.open(source)
    digest = MmseqsDatabase(source).digest() if is_mmseqs(source) else file_digest(source)
    createdb(source, database := folder / (_PREFIX + digest[:16]))
    return Holdings.open(database, is_scratch=True)


class EasySearch(NamedTuple):
    plan: EmbeddingPlan
    queries: Queries
    pipeline: Pipeline
    workers: Workers
    scores: set[str]  # the optional columns that the table shows
    write: Callable[[Iterable[Hits]], None]


@contextmanager
def easy_workflow(
    query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None, keywords: EasyKeywords
) -> Iterator[EasySearch]:
    """FASTA files become databases in a work folder. No protein that is embedded there is embedded again."""
    options = SearchOptions.of(keywords)
    layout = Layout.of(keywords.get("format_output"), keywords.get("format_mode"), keywords.get("dialect"))
    refuse_overwrite(output, query, target, *filter(None, [options.predict.predictor, options.workflow.mmseqs_hits]))
    with (
        options.resources.workers().working() as workers,
        layout.writer(output, workers) as write,
        nullcontext(tmp) if tmp else tempfile.TemporaryDirectory() as folder,
    ):
        databases = {source: _as_database(source, Path(folder)) for source in dict.fromkeys([query, target])}
        plan = plan_search(databases[query], databases[target], options, "search", layout.scores)
        queries, pipeline = prepare_search(plan, options, workers, others=sorted(Path(folder).glob(f"{_PREFIX}*")))
        write_hits = partial(write, queries.sequences, pipeline.target.sequences)
        yield EasySearch(plan, queries, pipeline, workers, layout.scores, write_hits)
