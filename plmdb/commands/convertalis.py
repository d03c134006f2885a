from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.exchange.columns import MissingColumnError
from plmdb.exchange.mmseqs_results import open_result
from plmdb.exchange.streams import refuse_overwrite
from plmdb.exchange.table import Layout
from plmdb.memory import Size, threads_within


def convertalis(
    query: StrPath,
    target: StrPath,
    result: StrPath,
    output: StrPath,
    *,
    format_output: str | None = None,
    format_mode: int | str = 0,
    dialect: str = "blast",
    threads: int | None = None,
    split_memory_limit: Size = None,
) -> None:
    """Write a result as a table; `-` is standard output."""
    queries, targets = Sequences.open(query), Sequences.open(target)
    hits = open_result(result, queries, targets)
    layout = Layout.of(format_output, format_mode, dialect, hits.column_names)
    names = [name for name in hits.column_names if name != "steps" or layout.needs_backtraces]
    refuse_overwrite(output, query, target, result)
    with layout.writer(output, threads_within(split_memory_limit, threads)) as write:
        try:
            write(queries, targets, hits.batches(layout.hits_per_batch, names))
        except MissingColumnError as error:
            raise PlmdbError(f"{result}: {error}") from None
