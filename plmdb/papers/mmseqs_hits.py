"""MMseqs2's table for the same search, which knnProtT5 combines with its neighbours."""

import threading

from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.blast_tab import read_blast_tab
from plmdb.readers.identifiers import match_table
from plmdb.storage.scratch import scratch_table


class MmseqsHits:
    def __init__(self, path: StrPath, queries: Sequences, targets: Sequences, is_backwards: bool = False) -> None:
        """`is_backwards` if the table is of the search in the other direction."""
        self._queries, self._targets, self._is_backwards = queries, targets, is_backwards
        columns = "target, query, evalue" if is_backwards else "query, target, evalue"
        self._table, self._guard = scratch_table("hits", columns, read_blast_tab(path)), threading.Lock()
        for side, sequences in (("query", queries), ("target", targets)):
            if unknown := match_table(self._table, "hits", side, map(sequences.id, range(len(sequences)))):
                raise PlmdbError(
                    f"{path}: {unknown.examples} cannot be found in {sequences.layer.database}; "
                    "give MMseqs2's hits for the same two files"
                )
        self._table.execute("CREATE INDEX by_query ON hits (query_row)")

    def of(self, query: int) -> dict[int, float]:
        """The query's targets and their E-values, best first."""
        with self._guard:
            found = self._table.execute(
                "SELECT target_row, min(evalue) AS best FROM hits WHERE query_row = ? "
                "GROUP BY target_row ORDER BY best, min(rowid)",
                [query],
            ).fetchall()
        if self._is_backwards:  # an E-value grows with the query's length and the database's residues
            space = len(self._queries[query]) * len(self._targets.residues) / len(self._queries.residues)
            found = sorted(
                ((row, evalue * space / len(self._targets[row])) for row, evalue in found), key=lambda hit: hit[1]
            )
        return dict(found)
