"""Search from Python with the model loaded and the target mapped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import Holdings
from plmdb.errors import PlmdbError, require
from plmdb.keywords import SearchKeywords, spelled_out
from plmdb.options import DEFAULT_COLUMNS, SearchOptions, StrPath
from plmdb.readers.fasta import clean_sequence
from plmdb.readers.text import to_bytes
from plmdb.searching.preparing import check_scores, embed_queries, plan_search, prepare_target
from plmdb.writers.columns import Rows
from plmdb.writers.table import Layout

QueryInput = str | Mapping[str, str] | Iterable[Any]


class HitTable(dict[str, NDArray[Any]]):
    """One array for each column."""

    def to_pandas(self) -> Any:
        return require("pandas", "pandas").DataFrame(self)


def _named(queries: QueryInput) -> list[tuple[str, str]]:
    if isinstance(queries, str):
        return [("query", queries)]
    if hasattr(queries, "seq"):
        return _named([queries])
    items: Iterable[Any] = queries.items() if isinstance(queries, Mapping) else queries
    pairs = [
        (f"query{i}", item) if isinstance(item, str) else (item.id, item.seq) if hasattr(item, "seq") else item
        for i, item in enumerate(items, 1)
    ]
    return [(str(name), str(sequence)) for name, sequence in pairs]


def _as_sequences(queries: list[tuple[str, str]]) -> Sequences:
    proteins = [clean_sequence(to_bytes(text), f"query {name}", Counter()) for name, text in queries]
    if not proteins or not all(proteins):
        raise PlmdbError(f"query {queries[proteins.index(b'')][0]}: is empty" if proteins else "no query was given")
    return Sequences.in_memory(proteins, [to_bytes(name) for name, _ in queries])


class Searcher:
    """Takes the options of `plmdb.search`. One searcher may serve several threads, which share its `threads`."""

    @spelled_out
    def __init__(self, target: StrPath, **keywords: Unpack[SearchKeywords]) -> None:
        options = SearchOptions.of(keywords)
        plan = plan_search(None, Holdings.open(target), options, "search")
        self._workers = options.resources.workers()
        with self._workers.working() as workers:
            self._pipeline = prepare_target(plan, options, workers)
            # Load the models and the kernels now, but embed no candidates.
            queries = embed_queries(_as_sequences([("query", "M")]), self._pipeline, workers)
            if not (plan.on_demand or options.workflow.mmseqs_hits):
                list(self._pipeline.search(queries, range(1), workers))

    def search(self, queries: QueryInput, columns: str = DEFAULT_COLUMNS) -> HitTable:
        """`queries` is a sequence, several, a mapping from ids to them, pairs, or Biopython's records."""
        layout, sequences, target = Layout.of(columns), _as_sequences(_named(queries)), self._pipeline.target
        check_scores(target.encoder, self._pipeline.options, layout.scores)
        with self._workers.working() as workers:
            embedded = embed_queries(sequences, self._pipeline, workers)
            found = self._pipeline.search(embedded, range(len(embedded)), workers, layout.scores)
            batches = [Rows(sequences, target.sequences, hits, mmseqs=False) for hits in found]
            return HitTable({name: np.concatenate([rows.array(name) for rows in batches]) for name in layout.columns})
