"""Each query's candidates by the best gapless match of its predicted profile. The target needs no embedding."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched, chunks
from plmdb.options import FULL_SENSITIVITY, PrefilterOptions
from plmdb.parallel import Workers
from plmdb.scoring.gapless import GAPLESS_NAT, GaplessScanner
from plmdb.scoring.hits import Columns
from plmdb.scoring.neighbours import NO_NEIGHBOURS, Neighbours, best_of
from plmdb.scoring.seeds import SeedMatcher
from plmdb.searching.nearness import REGION, in_turns
from plmdb.searching.prefilter import MOST_CLOSE
from plmdb.searching.profile_scorer import ProfileScorer
from plmdb.searching.query import Batches, Found, Query
from plmdb.searching.target import Target

_DOUBTFUL = 1000  # candidates besides the sure ones
_RESIDUES_PER_BATCH, _LEAST_RESIDUES = 2**15, 2**7  # of the queries that share a pass over the target
_LARGEST_BLOCK = 2**15
_SATURATED = 255
_SIGNIFICANT = 1e-3


class ProfilePrefilter:
    """A pair's score is its match's log odds, less the logarithm of the target's length."""

    column = "prefilter_score"

    def __init__(self, target: Target, options: PrefilterOptions, most: int | None, scorer: ProfileScorer) -> None:
        """If there may be at `most` so many candidates, `scorer` chooses them."""
        self._target, self._most, self._scorer = target, most, scorer
        self._doubtful = max(round(_DOUBTFUL * 2 ** (options.sensitivity - FULL_SENSITIVITY)), most or 0)

    def _kept(self, query: Query, found: Neighbours) -> Neighbours:
        """Those that chance would not reach in the whole target take no place from the doubtful ones."""
        sure = int((found.scores >= math.log(len(query.letters) * len(self._target))).sum())
        if (beaten := len(found.rows) - min(sure, MOST_CLOSE) - self._doubtful) > 0:
            found = found.where(found.scores >= np.partition(found.scores, beaten)[beaten])
        return best_of([found], min(sure, MOST_CLOSE) + self._doubtful)

    def _scan(self, task: tuple[Sequence[Query], GaplessScanner, range]) -> list[Neighbours]:
        (queries, scanner, block), sequences = task, self._target.sequences
        offsets, rows, kept = sequences.offsets[block.start : block.stop + 1], np.arange(block.start, block.stop), []
        lengths = np.diff(offsets)
        penalties = (np.rint(GAPLESS_NAT * np.log(lengths)) / GAPLESS_NAT).astype(np.float32)
        for query, matches in zip(queries, scanner.scores(sequences.residues, offsets), strict=True):
            scores = matches * np.float32(1 / GAPLESS_NAT) - penalties
            # A byte cannot tell close homologs apart, and a huge family's best must not be lost among them.
            if len(full := np.flatnonzero(matches == _SATURATED)):
                seeds = SeedMatcher.of_one(query.letters).scores(sequences.residues, offsets[full], lengths[full])
                scores[full] = _SATURATED / GAPLESS_NAT + np.log1p(seeds[:, 0])
            kept.append(self._kept(query, Neighbours(rows, scores)))
        return kept

    def _merged(self, query: Query, first: Neighbours, second: Neighbours) -> Neighbours:
        return self._kept(query, Neighbours(np.r_[first.rows, second.rows], np.r_[first.scores, second.scores]))

    def _best_first(self, query: Query, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Their places. Among the significant ones the query's regions take turns, so that no domain is crowded out."""
        verdict = self._scorer.verdict(query, self._target, rows)
        order = np.argsort(verdict.log_evalues, kind="stable")
        significant, others = np.split(order, [(verdict.log_evalues < math.log(_SIGNIFICANT)).sum()])
        aligned, length = verdict.alignments(significant, "local"), len(query.letters)
        regions = (aligned["query_start"] + aligned["query_end"]) * max(round(length / REGION), 1) // (2 * length)
        return np.r_[in_turns(significant, regions), others]

    def _candidates(self, query: Query, found: Neighbours) -> Found:
        """Copies come first and always."""
        copies = self._target.sequences.identical(query.digest)
        best, found = found.scores.max(), found.without(copies)
        if self._most and len(found.rows) > (room := max(self._most - len(copies), 0)):
            chosen = np.sort(self._best_first(query, found.rows)[:room])
            found = Neighbours(found.rows[chosen], found.scores[chosen])
        scores = np.r_[np.full(len(copies), best), found.scores]
        return Found(query, {"target": np.r_[copies, found.rows], self.column: scores})

    def _tasks(self, queries: Sequence[Query], threads: int) -> list[tuple[Sequence[Query], GaplessScanner, range]]:
        scanner = GaplessScanner([query.predicted for query in queries])
        size = min(-(-len(self._target) // threads), _LARGEST_BLOCK)
        return [(queries, scanner, block) for block in chunks(range(len(self._target)), size)]

    def _joined(self, queries: Sequence[Query], scans: Iterator[list[Neighbours]]) -> list[Neighbours]:
        found = [NO_NEIGHBOURS] * len(queries)
        for part in scans:
            found = list(map(self._merged, queries, found, part))
        return found

    def of_one(self, query: Query) -> Columns:
        """On the calling thread."""
        (found,) = self._joined([query], map(self._scan, self._tasks([query], 1)))
        return self._candidates(query, found).hits

    def run(self, queries: Sequence[Query], rows: range, workers: Workers) -> Batches:
        """The candidates of the queries with these rows."""
        every = map(queries.__getitem__, rows)
        for batch in batched(every, lambda query: max(len(query.letters), _LEAST_RESIDUES), _RESIDUES_PER_BATCH):
            found = self._joined(batch, workers.map(self._scan, self._tasks(batch, workers.threads)))
            yield list(workers.map(lambda pair: self._candidates(*pair), zip(batch, found, strict=True)))
