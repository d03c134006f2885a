from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.exchange.cells import join_cells
from plmdb.exchange.columns import Rows
from plmdb.exchange.mmseqs_results import fields, open_result
from plmdb.exchange.streams import refuse_overwrite, write_bytes


def createtsv(query: StrPath, target: StrPath, result: StrPath, output: StrPath, *, dialect: str = "blast") -> None:
    """Write both ids and then the fields of MMseqs2's result line, whose positions count from 0."""
    refuse_overwrite(output, query, target, result)
    queries, targets = Sequences.open(query), Sequences.open(target)
    with write_bytes(output) as file:
        for hits in open_result(result, queries, targets).batches(2**14):
            rows = Rows(queries, targets, hits, dialect == "mmseqs")
            scores = fields(rows, hits) if len(hits.columns) > 1 else []
            file.write(join_cells([rows.cells("query"), rows.cells("target"), *scores]))
