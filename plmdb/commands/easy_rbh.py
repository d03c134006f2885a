from collections.abc import Iterator
from typing import Any

import numpy as np

from plmdb.commands.easy_search import run_workflow
from plmdb.db.layer import StrPath
from plmdb.scoring.hits import Hits
from plmdb.steps.search import search_hits
from plmdb.steps.sides import Sides


def _best(hits: Hits) -> Hits:
    """Each query's first hit, and those that tie with it."""
    firsts = np.repeat(hits.counts.cumsum() - hits.counts, hits.counts)
    return hits.where(hits.columns["bits"] == hits.columns["bits"][firsts])


def _pairs(hits: Hits) -> list[tuple[int, int]]:
    return list(zip(hits.queries.tolist(), hits.columns["target"].tolist(), strict=True))


def _reciprocal(sides: Sides, predict: bool) -> Iterator[Hits]:
    backwards = search_hits(Sides(sides.target, sides.query, sides.options, sides.spares).indexed(), predict=False)
    returned = {pair[::-1] for hits in map(_best, backwards) for pair in _pairs(hits)}
    for hits in map(_best, search_hits(sides, predict)):
        yield hits.where(np.array([pair in returned for pair in _pairs(hits)], bool))


def easy_rbh(query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None = None, **options: Any) -> None:
    """Write the pairs that are each other's best hit."""
    run_workflow(_reciprocal, query, target, output, tmp, **options)
