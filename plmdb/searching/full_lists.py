"""Warn of the queries whose list of candidates was too short for their homologs."""

import logging
from typing import Any

from numpy.typing import NDArray

from plmdb.db.sequences import Sequences
from plmdb.readers.identifiers import some_of
from plmdb.scoring.hits import Columns
from plmdb.searching.prefilter import MOST_CLOSE
from plmdb.searching.query import Batches, Query
from plmdb.searching.target import Target

log = logging.getLogger(__name__)

_FULL = 0.9  # of a list's places hold probable homologs
_NAMED = 6


class FullLists:
    """Watches the batches before and after they are aligned."""

    def __init__(self, queries: Sequences, places: int, target: Target) -> None:
        self._queries, self._places, self._target = queries, places, target
        self._candidates: dict[int, int] = {}  # of the queries in between

    def _count(self, rows: NDArray[Any]) -> int:
        return len(set(self._target.clusters(rows).tolist()))

    def noting_candidates(self, batches: Batches) -> Batches:
        for batch in batches:
            self._candidates |= {query.row: self._count(hits["target"]) for query, hits in batch}
            yield batch

    def _is_full(self, query: Query, hits: Columns) -> bool:
        candidates = self._candidates.pop(query.row)
        if "probability" not in hits or not self._places <= candidates < len(self._target.embedded):
            return False
        homologs = self._count(hits["target"][hits["probability"] > 0.5])
        return candidates - homologs <= (1 - _FULL) * self._places or homologs >= MOST_CLOSE

    def noting_hits(self, batches: Batches) -> Batches:
        count = 0
        names: list[bytes] = []
        for batch in batches:
            full = [query.row for query, hits in batch if self._is_full(query, hits)]
            count, names = count + len(full), (names + list(map(self._queries.id, full)))[:_NAMED]
            yield batch
        if count:
            log.warning(
                "The list of candidates was full for %d of the queries, which may have more hits; raise --max-seqs: %s",
                count,
                some_of(names),
            )
