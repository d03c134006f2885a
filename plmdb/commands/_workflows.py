"""What the search commands share."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from plmdb.commands._work_folder import work_folder
from plmdb.commands.createdb import NoProteinsError
from plmdb.db.results import check_result_path
from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import EmbeddingPlan, Holdings, Purpose
from plmdb.keywords import EasyKeywords
from plmdb.options import SearchOptions, StrPath, path_list
from plmdb.parallel import Workers
from plmdb.readers.mmseqs_results import open_result
from plmdb.scoring.hits import Hits
from plmdb.searching.pipeline import Pipeline
from plmdb.searching.preparing import plan_search, prepare_search
from plmdb.searching.query import Queries
from plmdb.searching.storing import store
from plmdb.writers.files import refuse_overwrite
from plmdb.writers.table import Layout

log = logging.getLogger(__name__)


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


class EasySearch(NamedTuple):
    plan: EmbeddingPlan
    queries: Queries
    pipeline: Pipeline
    workers: Workers
    scores: set[str]  # the optional columns that the table shows


def easy_workflow(
    find: Callable[[EasySearch], Iterable[Hits]],
    query: StrPath | Sequence[StrPath],
    target: StrPath,
    output: StrPath,
    tmp: StrPath | None,
    keywords: EasyKeywords,
) -> None:
    """Write the hits that `find` gives. No protein that is embedded in `tmp` is embedded again."""
    options, query_paths = SearchOptions.of(keywords), path_list(query)
    layout = Layout.of(keywords.get("format_output"), keywords.get("format_mode"), keywords.get("dialect"))
    refuse_overwrite(
        output,
        *query_paths,
        target,
        *filter(None, [options.predict.predictor, options.workflow.mmseqs_hits, keywords.get("attributes")]),
    )
    with (
        options.resources.workers().working() as workers,
        layout.writer(output, workers) as write,
        work_folder(tmp, keywords) as folder,
    ):
        try:
            query_db = folder.open(query_paths, msa=bool(keywords.get("msa")))
        except NoProteinsError:  # an earlier step of a pipeline found nothing
            targets = folder.open(path_list(target)).sequences
            log.warning("%s: holds no protein, so there are no hits", ", ".join(query_paths))
            write(Sequences.in_memory([]), targets, [])
            return
        target_db = folder.open(path_list(target), keywords.get("attributes"))
        layout.check_attributes(query_db.sequences, target_db.sequences)
        plan = plan_search(query_db, target_db, options, "search", layout.scores)
        queries, pipeline = prepare_search(plan, options, workers, others=folder.databases())
        folder.trim_earlier_editions()
        easy = EasySearch(plan, queries, pipeline, workers, layout.scores)
        write(queries.sequences, pipeline.target.sequences, find(easy))
