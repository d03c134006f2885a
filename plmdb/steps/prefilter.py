"""Each query's candidates: its nearest vectors, similar sequences, shared Pfam clans, and its copies."""

import itertools
import logging
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from plmdb.memory import threads_within
from plmdb.options import FULL_SENSITIVITY
from plmdb.parallel import ordered_map, runs, sizes, usable_cores
from plmdb.scoring.hits import Columns, Hits
from plmdb.scoring.neighbours import Neighbours, best_of, nearest, pair_scores
from plmdb.scoring.seeds import SeedMatcher
from plmdb.steps.predict import Comparer
from plmdb.steps.sides import Sides

log = logging.getLogger(__name__)

_HITS_PER_BATCH = 2**17
_VECTORS_PER_BATCH = 256
_TARGET_BLOCK = 2048
_LARGEST_BLOCK = 2**17  # proteins: about a second, so that little work is in flight when a search is killed
_BYTES_PER_CANDIDATE = 1024  # through all steps, with those that wait between them
_PAPER_SELF_SCORE = 0.999
_NONE: Neighbours = np.zeros(0, np.int64), np.zeros(0, np.float32)
_Scanned = tuple[Neighbours, Neighbours]  # by vectors, and by seeds


class _Calibrated:
    """Scores a pair by its best two vectors, as a z-score."""

    def __init__(self, sides: Sides) -> None:
        self._queries, self._targets = sides.query.embedding.vectors, sides.target.embedding.vectors
        self._nearest = sides.device.nearest if sides.device else nearest
        self._index, self._probes = sides.target.index, sides.options.probes
        self.block, threads = len(sides.target.sequences), sides.options.threads or usable_cores()
        vectors, self._batch = (
            self._queries.offsets[sides.rows.stop] - self._queries.offsets[sides.rows.start],
            _VECTORS_PER_BATCH,
        )
        if self._index:  # gains nothing from large batches
            self._batch = min(_VECTORS_PER_BATCH // 4, vectors // threads)
        else:
            has_one_batch = vectors <= _VECTORS_PER_BATCH and not sides.device  # so each thread gets some targets
            self.block = min(-(-self.block // (threads if has_one_batch else 1)), _LARGEST_BLOCK)

    def batches(self, rows: range, least_cost: int) -> Iterator[range]:
        return runs((max(cost, least_cost) for cost in sizes(self._queries.offsets, rows)), self._batch, rows.start)

    def nearest(self, queries: range, start: int, stop: int, count: int) -> list[Neighbours]:
        own = self._queries.part(queries.start, queries.stop)
        if self._index:
            return self._index.nearest(own, self._targets, count, self._probes)
        return self._nearest(own, self._targets, start, stop, count)

    def scores(self, query: int, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return pair_scores(self._queries.part(query, query + 1), self._targets, rows)[:, 1]


class _WholeProtein:
    """Scores a pair by the similarity of its whole-protein vectors."""

    def __init__(self, sides: Sides) -> None:
        self._sides, self._comparer, self._index = sides, Comparer(sides), sides.target.index
        self.block = len(sides.target.sequences) if self._index else _TARGET_BLOCK

    def batches(self, rows: range, least_cost: int) -> Iterator[range]:
        """BLAS rounds by the shape of a batch, so they are cut at the same rows whichever are asked for."""
        size, queries = max(_VECTORS_PER_BATCH // least_cost, 1), range(len(self._sides.query.sequences))
        return (queries[start : start + size] for start in range(rows.start // size * size, rows.stop, size))

    def nearest(self, queries: range, start: int, stop: int, count: int) -> list[Neighbours]:
        if self._index:
            means = self._sides.query.embedding.whole(np.array(queries))
            found = self._index.near_means(means, count, self._sides.options.probes)
            return [
                best_of([(rows, self.scores(query, rows))], count) for query, rows in zip(queries, found, strict=True)
            ]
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
        self._count = sides.most_candidates
        limit, threads = self._options.split_memory_limit, self._options.threads
        self._threads = threads_within(limit, threads, each=max(self._count * _BYTES_PER_CANDIDATE - 2**24, 0))
        self._seeded_count = 2 * self._count // 3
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

    def _candidates(self, query: int, scanned: _Scanned | None, partners: Neighbours | None) -> Columns:
        """Copies come first and always. Partners come on top of --max-seqs, so they displace nothing."""
        copies = self._sides.target.sequences.identical(self._sides.query.sequences.digests[query])
        near, seeded = scanned or (partners or _NONE, _NONE)
        if scanned and self._by_windows and self._options.sensitivity < FULL_SENSITIVITY:
            strong = near[1] >= 9 - self._options.sensitivity
            near = near[0][strong], near[1][strong]
        known = dict(zip(near[0].tolist(), near[1].tolist(), strict=True))
        chosen = list(dict.fromkeys([*copies.tolist(), *seeded[0].tolist(), *known]))[: max(self._count, len(copies))]
        rows = np.array(list(dict.fromkeys(chosen + partners[0].tolist())) if partners else chosen, np.int64)
        scores = np.array([known.get(row, np.nan) for row in rows.tolist()], np.float32)
        if (unknown := np.isnan(scores)).any():
            scores[unknown] = self._scorer.scores(query, rows[unknown])
        order = np.lexsort((rows, -scores, np.arange(len(rows)) >= len(copies)))
        return {"target": rows[order], "prefilter_score" if self._by_windows else "similarity": scores[order]}

    def _scan(self, job: tuple[range, int]) -> list[_Scanned]:
        (queries, start), own, targets = job, self._sides.query.sequences, self._sides.target.sequences
        stop, seeded = min(start + self._scorer.block, self._targets), [_NONE] * len(queries)
        if self._by_windows and self._options.candidates != "all":
            if index := self._sides.target.index:
                seeded = [index.seeded(own.letters(query), targets, self._seeded_count) for query in queries]
            else:
                offsets = own.offsets[queries.start : queries.stop + 1]
                matcher = SeedMatcher(own.residues[offsets[0] : offsets[-1]], offsets)
                seeded = matcher.best(targets.residues, targets.offsets, start, stop, self._seeded_count)
        return list(zip(self._scorer.nearest(queries, start, stop, self._count), seeded, strict=True))

    def _merged(self, first: _Scanned, second: _Scanned) -> _Scanned:
        return best_of([first[0], second[0]], self._count), best_of([first[1], second[1]], self._seeded_count)

    def batches(self) -> Iterator[Hits]:
        rows, starts, threads = self._sides.rows, range(0, self._targets, self._scorer.block), self._threads
        batches = self._scorer.batches(rows, max(_VECTORS_PER_BATCH * self._count // _HITS_PER_BATCH, 1))

        def with_partners(queries: range) -> tuple[range, list[Neighbours | None], range]:
            partners = [self._partners(query) for query in queries]
            return queries, partners, range(0) if self._exclusive and all(partners) else starts

        ahead, behind = itertools.tee(ordered_map(with_partners, batches, threads))
        jobs = ((queries, start) for queries, _, blocks in ahead for start in blocks)
        scans = ordered_map(self._scan, jobs, 1 if self._sides.device else threads)
        for queries, partners, blocks in behind:
            scanned: list[_Scanned | None] = [None] * len(queries)
            for part in itertools.islice(scans, len(blocks)):
                scanned = [self._merged(old, new) if old else new for old, new in zip(scanned, part, strict=True)]
            own = [each for each in zip(queries, scanned, partners, strict=True) if each[0] in rows]
            yield Hits.join(
                own[0][0], [self._candidates(q, None if self._exclusive and p else s, p) for q, s, p in own]
            )


def prefilter_hits(sides: Sides) -> Iterator[Hits]:
    return _Prefilter(sides).batches()
