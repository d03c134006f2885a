"""Read a clustering: a result of plmdb or MMseqs2, or a table of representatives and members."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import ROWS_AT_ONCE
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.identifiers import match_table
from plmdb.readers.mmseqs import is_mmseqs
from plmdb.readers.mmseqs_results import open_result
from plmdb.readers.text import read_text, to_bytes
from plmdb.storage.digests import file_digest
from plmdb.storage.scratch import scratch_table


def _is_a_result(path: StrPath) -> bool:
    return Path(path).is_dir() or is_mmseqs(path)


def clusters_digest(path: StrPath, sequences: Sequences) -> str:
    return open_result(path, sequences, sequences).fingerprint if _is_a_result(path) else file_digest(path)


def _lines(path: StrPath) -> Iterator[list[bytes]]:
    with read_text(path) as file:
        for number, line in enumerate(file, 1):
            if len(cells := to_bytes(line).split()) == 2:
                yield cells
            elif cells and not line.startswith("#"):
                raise PlmdbError(
                    f"{path}: line {number} is not a representative and a member, as in PREFIX_cluster.tsv"
                )


def read_clusters(path: StrPath, sequences: Sequences) -> Iterator[NDArray[np.int64]]:
    """Rows, as [representative or member, pair]."""
    if _is_a_result(path):
        for hits in open_result(path, sequences, sequences).batches(ROWS_AT_ONCE, ["target"]):
            yield np.array([hits.queries, hits.columns["target"]])
        return
    with closing(scratch_table("pairs", "representative, member", _lines(path))) as table:
        for column in ("representative", "member"):
            if unknown := match_table(table, "pairs", column, map(sequences.id, range(len(sequences)))):
                raise PlmdbError(
                    f"{path}: {unknown.total} of its ids are not in {sequences.layer.database}: {unknown.examples}; "
                    "give a clustering of these proteins, without a title line"
                )
        found = table.execute("SELECT representative_row, member_row FROM pairs")
        while pairs := found.fetchmany(ROWS_AT_ONCE):
            yield np.array(pairs).T
