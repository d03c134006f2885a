"""Align hits again by their structures, with TM-align, and rank them by its score."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.coordinates import Coordinates, modelled
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY
from plmdb.options import AlignOptions
from plmdb.scoring.alignment import Traces, with_counts
from plmdb.scoring.hits import COLUMN_TYPES, Columns, concatenate, take
from plmdb.scoring.reporting import pair_columns, passes_filters, trace_columns
from plmdb.scoring.tmalign import FEWEST_POINTS, Task, gapped, superposed
from plmdb.searching.query import Query
from plmdb.searching.target import Target

log = logging.getLogger(__name__)

_TRACE_COLUMNS = ("raw_score", *Traces._fields[1:])
_BITS = 100  # for a TM-score of 1, as in Foldseek


def _trace(pairs: NDArray[Any], query: NDArray[np.uint8], target: NDArray[np.uint8]) -> Columns:
    """From the first pair to the last."""
    starts, ends = pairs[:, 0], pairs[:, -1] + 1
    in_query, in_target = gapped(pairs - starts[:, None], (ends - starts).tolist())
    operations = np.select([~in_target, ~in_query], [QUERY_ONLY, TARGET_ONLY], PAIR)
    firsts = np.flatnonzero(np.diff(operations, prepend=-1))
    steps = (np.diff(firsts, append=len(operations)) << 2 | operations[firsts]).astype(np.uint32)
    row = np.array([[0, starts[0], ends[0], starts[1], ends[1], len(steps)]])
    return trace_columns(with_counts(row, steps, query, target, np.zeros(1, np.int64)), 1)


@dataclass(frozen=True)
class Realigner:
    """A hit keeps the E-value that it came with. Without a structure it keeps its alignment too, and comes last."""

    queries: Coordinates
    targets: Coordinates
    options: AlignOptions
    processes: int

    def _realigned(self, query: Query, target: Target, rows: NDArray[Any]) -> dict[int, Columns]:
        """By their places in `rows`."""
        own, others = self.queries[query.row], list(map(self.targets.__getitem__, rows))
        in_query, in_targets = modelled(own), list(map(modelled, others))
        hits = [hit for hit, places in enumerate(in_targets) if min(len(in_query), len(places)) >= FEWEST_POINTS]
        found = superposed([Task(own[in_query], others[hit][in_targets[hit]]) for hit in hits], self.processes)
        return {
            hit: _trace(
                np.array([in_query[first], in_targets[hit][second]]), query.letters, target.sequences.letters(rows[hit])
            )
            | {"raw_score": np.array([(by_query + by_target) / 2])}
            for hit, ((first, second), by_query, by_target, *_) in zip(hits, found, strict=True)
            if len(first)
        }

    def __call__(self, query: Query, target: Target, hits: Columns) -> Columns:
        hits = pair_columns(hits, "evalue", "probability", *_TRACE_COLUMNS)
        hits.setdefault("evalue", np.full(len(hits["target"]), np.nan))
        if self.options.evalue is not None:
            hits = take(hits, ~(hits["evalue"] > self.options.evalue))
        realigned = self._realigned(query, target, hits["target"])
        if "steps" not in hits:
            if missing := len(hits["target"]) - len(realigned):
                log.warning("Query %d: left out %d candidates, as a structure is missing", query.row + 1, missing)
            hits, realigned = take(hits, np.array(list(realigned), int)), dict(enumerate(realigned.values()))
        traces = [{name: np.zeros(0, COLUMN_TYPES[name]) for name in _TRACE_COLUMNS}]
        for hit in range(len(hits["target"])):
            traces.append(realigned.get(hit) or take(hits, slice(hit, hit + 1)) | {"raw_score": np.zeros(1)})
        hits |= concatenate(traces)
        hits["bits"], rows = _BITS * hits["raw_score"], hits["target"]
        order = np.lexsort((-hits["bits"], ~target.are_copies(query, rows)))
        passing = passes_filters(hits, len(query.letters), target.lengths(rows), self.options)
        return take(hits, order[passing[order]][: self.options.max_accept])
