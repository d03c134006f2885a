from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.readers.mmseqs_results import open_result
from plmdb.writers.cells import join_cells
from plmdb.writers.columns import Rows
from plmdb.writers.files import refuse_overwrite, write_bytes
from plmdb.writers.mmseqs import result_fields


def createtsv(query: StrPath, target: StrPath, result: StrPath, output: StrPath, *, dialect: str = "blast") -> None:
    """Write both ids and then the fields of MMseqs2's result line, whose positions count from 0."""
    refuse_overwrite(output, query, target, result)
    queries, targets = Sequences.open(query), Sequences.open(target)
    with write_bytes(output) as file:
        for hits in open_result(result, queries, targets).batches(2**14):
            rows = Rows(queries, targets, hits, dialect == "mmseqs")
            scores = result_fields(rows, hits) if len(hits.columns) > 1 else []
            file.write(join_cells([rows.cells("query"), rows.cells("target"), *scores]))
