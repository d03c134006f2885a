"""Each query's candidates: its nearest vectors, the targets that share a Pfam clan, and its copies."""

import itertools
import logging
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from plmdb.options import FULL_SENSITIVITY
from plmdb.parallel import ordered_map, runs, usable_cores
from plmdb.scoring.hits import Columns, Hits
from plmdb.scoring.neighbours import Neighbours, best_of, nearest, pair_scores
from plmdb.steps.predict import Comparer
from plmdb.steps.sides import Sides

log = logging.getLogger(__name__)

_HITS_PER_BATCH = 2**18
_VECTORS_PER_BATCH = 256
_TARGET_BLOCK = 8192
_PAPER_SELF_SCORE = 0.999


class _Calibrated:
    """Scores a pair by its best two vectors, as a z-score."""

    def __init__(self, sides: Sides) -> None:
        self._queries, self._targets = sides.query.embedding.vectors, sides.target.embedding.vectors
        self.costs = np.diff(self._queries.offsets)
        self.block = len(sides.target.sequences)
        self._nearest = sides.device.nearest if sides.device else nearest
        if (
            self.costs.sum() <= _VECTORS_PER_BATCH and not sides.device
        ):  # one batch: give each thread a part of the targets
            self.block = -(-self.block // (sides.options.threads or usable_cores()))

    def nearest(self, queries: range, start: int, stop: int, count: int) -> list[Neighbours]:
        return self._nearest(self._queries.part(queries.start, queries.stop), self._targets, start, stop, count)

    def scores(self, query: int, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return pair_scores(self._queries.part(query, query + 1), self._targets, rows)[:, 1]


class _WholeProtein:
    """Scores a pair by the similarity of its whole-protein vectors."""

    block = _TARGET_BLOCK

    def __init__(self, sides: Sides) -> None:
        self._comparer = Comparer(sides)
        self.costs = np.ones(len(sides.query.sequences), np.int64)

    def nearest(self, queries: range, start: int, stop: int, count: int) -> list[Neighbours]:
        rows = np.arange(start, stop)
        scores = self._comparer.block(np.array(queries), rows)["similarity"]
        floors = np.partition(scores, max(len(rows) - count, 0), axis=1)[:, max(len(rows) - count, 0)]
        return [
            best_of([(rows[own >= floor], own[own >= floor])], count) for own, floor in zip(scores, floors, strict=True)
        ]

    def scores(self, query: int, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._comparer.pairs(query, rows)["similarity"]


class _Prefilter:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._options = sides, sides.options
        self._by_windows = bool(sides.recipe.calibration_file) and not self._options.similarity
        self._scorer = _Calibrated(sides) if self._by_windows else _WholeProtein(sides)
        self._exclusive = self._options.candidates in ("clan", "family")
        self._targets = len(sides.target.sequences)
        self._count = self._targets if self._options.candidates == "all" else min(self._options.max_seqs, self._targets)
        if self._exclusive and not (sides.query.domains and sides.target.domains):
            log.warning("Without plmdb pfamannotate on both sides, every query is compared with every target")

    def _partners(self, query: int) -> Neighbours | None:
        """None if the query has none but itself: the paper then compares it with every target."""
        own, theirs = self._sides.query.domains, self._sides.target.domains
        if self._options.candidates in ("vectors", "all") or not (own and theirs):
            return None
        rows = theirs.partners(own[query], "family" if self._options.candidates == "family" else "clan").astype(
            np.int64
        )
        scores = self._scorer.scores(query, rows)
        is_self = self._sides.identical(query, rows) if self._by_windows else scores >= _PAPER_SELF_SCORE
        if not len(rows) or (self._exclusive and len(rows) == 1 and is_self[0]):
            return None
        return best_of([(rows, scores)], self._count)

    def _candidates(self, query: int, near: Neighbours | None, partners: Neighbours | None) -> Columns:
        """Copies come first and always; partners come on top of --max-seqs, so they displace nothing."""
        copies = self._sides.target.sequences.identical(self._sides.query.sequences.digests[query])
        first = copies, np.full(len(copies), np.inf, np.float32)
        if near and self._by_windows and self._options.sensitivity < FULL_SENSITIVITY:
            strong = near[1] >= 9 - self._options.sensitivity
            near = near[0][strong], near[1][strong]
        main, *extra = [part for part in (near, partners) if part]
        rows, scores = best_of([best_of([first, main], max(self._count, len(copies))), *extra], self._targets)
        if len(copies):
            scores[: len(copies)] = self._scorer.scores(query, copies)
        return {"target": rows, "prefilter_score" if self._by_windows else "similarity": scores}

    def batches(self) -> Iterator[Hits]:
        cost = np.maximum(self._scorer.costs, _VECTORS_PER_BATCH * self._count // _HITS_PER_BATCH)
        batches = list(runs(cost.tolist(), _VECTORS_PER_BATCH))
        starts = range(0, self._targets, self._scorer.block)

        def scan(job: tuple[range, int]) -> list[Neighbours]:
            queries, start = job
            return self._scorer.nearest(queries, start, min(start + self._scorer.block, self._targets), self._count)

        def with_partners(queries: range) -> tuple[range, list[Neighbours | None]]:
            return queries, [self._partners(query) for query in queries]

        def needs_scan(partners: list[Neighbours | None]) -> bool:
            return not (self._exclusive and all(partners))

        ahead, behind = itertools.tee(ordered_map(with_partners, batches, self._options.threads))
        jobs = ((queries, start) for queries, partners in ahead if needs_scan(partners) for start in starts)
        scanned = ordered_map(scan, jobs, 1 if self._sides.device else self._options.threads)
        for queries, partners in behind:
            near: list[Neighbours | None] = [None] * len(queries)
            for part in itertools.islice(scanned, len(starts) * needs_scan(partners)):
                near = [best_of([old, new], self._count) if old else new for old, new in zip(near, part, strict=True)]
            own = zip(queries, near, partners, strict=True)
            yield Hits.join(
                queries.start, [self._candidates(q, None if self._exclusive and p else n, p) for q, n, p in own]
            )


def prefilter_hits(sides: Sides) -> Iterator[Hits]:
    return _Prefilter(sides).batches()
