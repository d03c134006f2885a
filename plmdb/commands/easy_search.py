from collections.abc import Callable, Iterator
from typing import Any

from plmdb.commands.createdb import createdb
from plmdb.db.layer import StrPath
from plmdb.exchange.streams import refuse_overwrite
from plmdb.exchange.table import Layout
from plmdb.options import Options
from plmdb.scoring.hits import Hits
from plmdb.steps.search import search_hits
from plmdb.steps.sides import Sides
from plmdb.steps.workspace import embedded_sides


def run_workflow(
    find: Callable[[Sides, bool], Iterator[Hits]],
    query: StrPath,
    target: StrPath,
    output: StrPath,
    tmp: StrPath | None,
    format_output: str | None = None,
    format_mode: int | str = 0,
    dialect: str = "blast",
    **given: Any,
) -> None:
    options, layout = Options.of(**given), Layout.of(format_output, format_mode, dialect)
    refuse_overwrite(output, query, target, *filter(None, [options.predictor, options.mmseqs_hits]))
    with layout.writer(output, threads=1) as write, embedded_sides(query, target, tmp, options, createdb) as sides:
        write(sides.query.sequences, sides.target.sequences, find(sides, layout.needs_prediction))


def easy_search(query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None = None, **options: Any) -> None:
    """Search FASTA files or databases, and write a table. Embeddings are kept in `tmp`, if it is given."""
    run_workflow(search_hits, query, target, output, tmp, **options)
