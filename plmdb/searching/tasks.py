"""Spread the work on each query's candidates over the threads, with the codes that it needs at hand."""

from collections.abc import Callable

import numpy as np

from plmdb.batching import batched
from plmdb.embedding.on_demand import CachedProteins, ProteinCache
from plmdb.encoders.encoder import Arrays, Encoder
from plmdb.parallel import Workers
from plmdb.scoring.hits import Columns
from plmdb.searching.query import Batches, Found, Query
from plmdb.searching.target import Target

Work = Callable[[Query, Target, Columns], Columns]  # from a query's candidates to its hits
_CELLS_PER_TASK = 2**28
_CELLS_PER_QUERY = 2**17  # what it costs even without candidates
_CANDIDATES_AT_ONCE = 2**19  # their embedding is announced together


def each_query(work: Work, batches: Batches, target: Target, workers: Workers) -> Batches:
    """In tasks of about equal alignment cost."""

    def cost(found: Found) -> int:
        return len(found.query.letters) * int(target.lengths(found.hits["target"]).sum()) + _CELLS_PER_QUERY

    def run(task: list[Found]) -> list[Found]:
        return [Found(query, work(query, target, hits)) for query, hits in task]

    return workers.map(run, (task for batch in batches for task in batched(batch, cost, _CELLS_PER_TASK)))


def _on_excerpts(work: Work, encoder: Encoder, cached: CachedProteins) -> Work:
    def run(query: Query, target: Target, candidates: Columns) -> Columns:
        assert query.coded
        rows = np.unique(candidates["target"])
        residues, vectors, _ = query.coded
        empty: Arrays = {
            "codes": residues.codes[:0],
            "vectors": vectors.values[:0],
            "vector_scales": vectors.scales[:0],
            "traits": np.zeros((0, 2), np.float32),
        }
        return work(query, target.excerpt(rows, encoder, cached.read(target.sequences, rows) or [empty]), candidates)

    return run


def each_query_with_codes(
    work: Work, batches: Batches, target: Target, cache: ProteinCache | None, workers: Workers
) -> Batches:
    """With a `cache`, the candidates are embedded first, and `work` gets a target that holds just those."""
    if not cache:
        yield from each_query(work, batches, target, workers)
        return
    for group in batched(batches, lambda batch: sum(len(hits["target"]) + 1 for _, hits in batch), _CANDIDATES_AT_ONCE):
        rows = np.concatenate([hits["target"] for batch in group for _, hits in batch])
        cached = cache.holding(target.sequences, rows, workers)
        yield from each_query(_on_excerpts(work, cache.embedder.encoder, cached), group, target, workers)
