from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.memory import Size
from plmdb.options import StrPath
from plmdb.parallel import Workers
from plmdb.readers.mmseqs_results import open_result
from plmdb.scoring.hits import RAGGED
from plmdb.writers.columns import MissingColumnError
from plmdb.writers.files import refuse_overwrite
from plmdb.writers.table import Layout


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
    names = [name for name in hits.column_names if name not in RAGGED or layout.needs_backtraces]
    refuse_overwrite(output, query, target, result)
    with Workers(threads, split_memory_limit).working() as workers, layout.writer(output, workers) as write:
        try:
            write(queries, targets, hits.batches(layout.hits_per_batch, names))
        except MissingColumnError as error:
            raise PlmdbError(f"{result}: {error}") from None
