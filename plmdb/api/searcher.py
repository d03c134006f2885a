"""Search from Python with the model loaded and the target mapped."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from plmdb.api.queries import QueryInput, as_sequences
from plmdb.embedding.plan import Holdings
from plmdb.errors import require
from plmdb.keywords import SearchKeywords, spelled_out
from plmdb.options import DEFAULT_COLUMNS, SearchOptions, StrPath
from plmdb.searching.preparing import check_scores, embed_queries, plan_search, prepare_target, warm_up
from plmdb.writers.columns import Rows
from plmdb.writers.table import Layout


class HitTable(dict[str, NDArray[Any]]):
    """One array for each column."""

    def to_pandas(self) -> Any:
        return require("pandas", "pandas").DataFrame(self)


class Searcher:
    """Takes the options of `plmdb.search`. One searcher may serve several threads, which share its `threads`."""

    @spelled_out
    def __init__(self, target: StrPath, **keywords: Unpack[SearchKeywords]) -> None:
        options = SearchOptions.of(keywords)
        self._plan = plan = plan_search(None, Holdings.open(target), options, "search")
        self._gpu, self._workers = options.resources.gpu, options.resources.workers()
        with self._workers.working() as workers:
            self._pipeline = prepare_target(plan, options, workers)
            warm_up(plan, self._pipeline, workers)

    def search(self, queries: QueryInput, columns: str = DEFAULT_COLUMNS) -> HitTable:
        """`queries` is a sequence, a record, FASTA text or a FASTA file; several of those; or a mapping from ids."""
        layout, sequences, target = Layout.of(columns), as_sequences(queries), self._pipeline.target
        check_scores(
            target.encoder if target.embedding else None, self._pipeline.scoring, self._pipeline.options, layout.scores
        )
        with self._workers.working() as workers:
            embedded = embed_queries(sequences, self._plan, self._gpu, workers)
            found = self._pipeline.search(embedded, range(len(embedded)), workers, layout.scores)
            batches = [Rows(sequences, target.sequences, hits, mmseqs=False) for hits in found]
            arrays = (np.concatenate([rows.array(name) for rows in batches]) for name in layout.columns)
            return HitTable(zip(layout.titles, arrays, strict=True))
