from plmdb.db.layer import StrPath
from plmdb.db.results import Result
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.exchange.streams import refuse_overwrite, write_bytes
from plmdb.exchange.table import Layout, MissingColumnError, Table

_HITS_PER_BATCH = 2**14


def convertalis(
    query: StrPath,
    target: StrPath,
    result: StrPath,
    output: StrPath,
    *,
    format_output: str | None = None,
    format_mode: int = 0,
    dialect: str = "blast",
    threads: int | None = None,
) -> None:
    """Write a result as a table; `-` is standard output."""
    queries, targets = Sequences.open(query), Sequences.open(target)
    hits = Result.open(result, queries, targets)
    layout = Layout.of(format_output, format_mode, dialect, hits.column_names)
    refuse_overwrite(output, query, target, result)
    with write_bytes(output) as file:
        try:
            Table(queries, targets, layout).write(file, hits.batches(_HITS_PER_BATCH), threads)
        except MissingColumnError as error:
            raise PlmdbError(f"{result}: {error}") from None
