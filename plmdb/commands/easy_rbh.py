from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from plmdb.commands._workflows import EasySearch, easy_workflow
from plmdb.keywords import EasyKeywords, spelled_out
from plmdb.options import StrPath
from plmdb.scoring.hits import Hits
from plmdb.searching.preparing import plan_backwards, prepare_search
from plmdb.storage.scratch import spooled


def _best(hits: Hits) -> Hits:
    """Each query's first hit, and those that tie with it."""
    firsts = np.repeat(hits.counts.cumsum() - hits.counts, hits.counts)
    return hits.where(hits.columns["bits"] == hits.columns["bits"][firsts])


def _pairs(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.uint64]:
    return first.astype(np.uint64) << np.uint64(32) | second.astype(np.uint64)


def _reciprocal(easy: EasySearch) -> Iterator[Hits]:
    options, workers = easy.pipeline.options, easy.workers
    targets, pipeline = prepare_search(plan_backwards(easy.plan, options), options, workers)
    backwards = replace(pipeline, is_backwards=True).search(targets, range(len(targets)), workers, scores=set())
    returned = spooled((_pairs(hits.columns["target"], hits.queries) for hits in map(_best, backwards)), "u8", None)
    returned.sort()
    for hits in map(_best, easy.pipeline.search(easy.queries, range(len(easy.queries)), workers, easy.scores)):
        pairs = _pairs(hits.queries, hits.columns["target"])
        yield hits.where(returned.searchsorted(pairs, "right") > returned.searchsorted(pairs, "left"))


@spelled_out
def easy_rbh(
    query: StrPath | Sequence[StrPath],
    target: StrPath,
    output: StrPath,
    tmp: StrPath | None = None,
    **keywords: Unpack[EasyKeywords],
) -> None:
    """Write the pairs that are each other's best hit."""
    keywords["representatives"] = False  # each side is the query once, and a query never borrows
    easy_workflow(_reciprocal, query, target, output, tmp, keywords)
