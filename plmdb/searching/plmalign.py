"""Align with PLMAlign, on full residue embeddings that are stored or computed for the candidates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.sequences import Sequences
from plmdb.embedding.on_demand import CachedProteins, ProteinCache
from plmdb.errors import PlmdbError
from plmdb.options import AlignOptions
from plmdb.papers.plmalign import MOST_CELLS, plmalign, widened
from plmdb.parallel import Workers
from plmdb.readers.identifiers import some_of
from plmdb.scoring.alignment import Traces
from plmdb.scoring.hits import COLUMN_TYPES, Columns, concatenate, take
from plmdb.scoring.reporting import pair_columns, passes_filters, trace_columns
from plmdb.searching.query import Batches, Query
from plmdb.searching.target import Target
from plmdb.searching.tasks import each_query

_NO_TRACES = {name: np.zeros(0, COLUMN_TYPES[name]) for name in ("raw_score", *Traces._fields[1:])}


@dataclass(frozen=True)
class _PlmAligner:
    """The method has no E-value: the column is NaN, and `bits` holds its score."""

    queries: Sequences
    cached: CachedProteins
    options: AlignOptions

    def _traces(self, query: Query, target: Target, rows: NDArray[Any]) -> Iterator[Columns]:
        (arrays,) = self.cached.read(self.queries, np.array([query.row]))
        query_states = widened(arrays["residue_states"])
        for row, arrays in zip(rows, self.cached.read(target.sequences, rows), strict=True):
            states = widened(arrays["residue_states"])
            if len(query_states) * len(states) > MOST_CELLS or query_states.shape[1] != states.shape[1]:
                raise PlmdbError(
                    f"{some_of([self.queries.id(query.row), target.sequences.id(row)])}: PLMAlign needs one width and "
                    f"at most {MOST_CELLS:,} pairs of residues, not {query_states.shape} and {states.shape}; "
                    "use another --scoring"
                )
            score, traces = plmalign(
                query_states, states, query.letters, target.sequences.letters(row), self.options.mode
            )
            yield trace_columns(traces, 1) | {"raw_score": np.array([score])}

    def __call__(self, query: Query, target: Target, hits: Columns) -> Columns:
        hits = pair_columns(hits)
        rows = hits["target"]
        hits |= concatenate([_NO_TRACES, *(self._traces(query, target, rows) if len(rows) else ())])
        hits |= {"bits": hits["raw_score"], "evalue": np.full(len(rows), np.nan)}
        order = np.lexsort((rows, -hits["bits"], ~target.are_copies(query, rows)))
        passing = passes_filters(hits, len(query.letters), target.lengths(rows), self.options)
        return take(hits, order[passing[order]][: self.options.max_accept])


def plmalign_hits(
    batches: Batches, queries: Sequences, target: Target, cache: ProteinCache, options: AlignOptions, workers: Workers
) -> Batches:
    with cache.opened() as cache:
        for batch in batches:
            cache.holding(queries, np.array([query.row for query, hits in batch if len(hits["target"])], int), workers)
            cached = cache.holding(target.sequences, np.concatenate([hits["target"] for _, hits in batch]), workers)
            # One query at a time is a large enough task.
            yield from each_query(_PlmAligner(queries, cached, options), ([found] for found in batch), target, workers)
