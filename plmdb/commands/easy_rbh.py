from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.commands.easy_search import run_workflow
from plmdb.db.layer import StrPath
from plmdb.scoring.hits import Hits
from plmdb.scratch import spooled
from plmdb.steps.search import search_hits
from plmdb.steps.sides import Sides


def _best(hits: Hits) -> Hits:
    """Each query's first hit, and those that tie with it."""
    firsts = np.repeat(hits.counts.cumsum() - hits.counts, hits.counts)
    return hits.where(hits.columns["bits"] == hits.columns["bits"][firsts])


def _pairs(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.uint64]:
    return first.astype(np.uint64) << np.uint64(32) | second.astype(np.uint64)


def _reciprocal(sides: Sides, predict: bool) -> Iterator[Hits]:
    backwards = search_hits(Sides(sides.target, sides.query, sides.options, sides.spares).indexed(), predict=False)
    returned = spooled((_pairs(hits.columns["target"], hits.queries) for hits in map(_best, backwards)), "u8", None)
    returned.sort()
    for hits in map(_best, search_hits(sides, predict)):
        pairs = _pairs(hits.queries, hits.columns["target"])
        yield hits.where(returned.searchsorted(pairs, "right") > returned.searchsorted(pairs, "left"))


def easy_rbh(query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None = None, **options: Any) -> None:
    """Write the pairs that are each other's best hit."""
    run_workflow(_reciprocal, query, target, output, tmp, **options)
