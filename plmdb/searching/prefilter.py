"""Each query's candidates: its nearest vectors, similar sequences, shared Pfam clans, and its copies."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plmdb.db.sequences import offsets_of
from plmdb.options import FULL_SENSITIVITY, PrefilterOptions
from plmdb.parallel import Workers
from plmdb.scoring.hits import Columns
from plmdb.scoring.neighbours import NO_NEIGHBOURS, Neighbours, best_of
from plmdb.scoring.seeds import SeedMatcher
from plmdb.searching.index import seeded_by_words
from plmdb.searching.nearness import VECTORS_PER_BATCH, ByWholeProteins, ByWindows
from plmdb.searching.query import Batches, Found, Query
from plmdb.searching.target import Target

log = logging.getLogger(__name__)

_HITS_PER_BATCH = 2**17
_BYTES_PER_CANDIDATE = 1024  # through all steps, with those that wait between them
_USUAL_CANDIDATE_BYTES = 2**24
_PAPER_SELF_SCORE = 0.999
_LOWEST_Z_SCORE = 1.5  # that is kept just below full sensitivity


def min_z_score(sensitivity: float) -> float:
    """Each step down from full sensitivity asks for one more standard deviation."""
    return -math.inf if sensitivity == FULL_SENSITIVITY else _LOWEST_Z_SCORE + FULL_SENSITIVITY - sensitivity


def most_candidates(options: PrefilterOptions, target: Target) -> int:
    return len(target) if options.candidates == "all" else min(options.max_seqs, len(target))


class _Scanned(NamedTuple):
    by_vectors: Neighbours
    by_seeds: Neighbours


class Prefilter:
    def __init__(self, target: Target, options: PrefilterOptions, measure: ByWindows | ByWholeProteins) -> None:
        self._target, self._options, self._measure = target, options, measure
        self._by_windows = isinstance(measure, ByWindows)
        self._only_partners = options.candidates in ("clan", "family")
        self._count = most_candidates(options, target)
        self._seeded_count = 2 * self._count // 3

    def _partners(self, query: Query) -> Neighbours | None:
        """By Pfam. None if the query has none but itself: the paper then compares it with every target."""
        if self._options.candidates == "all" or not query.domains:
            return None
        rows = self._target.pfam_partners(query, "family" if self._options.candidates == "family" else "clan")
        if not len(rows):
            return None
        scores = self._measure.scores(query, rows)
        is_itself = self._target.are_copies(query, rows) if self._by_windows else scores >= _PAPER_SELF_SCORE
        if self._only_partners and len(rows) == 1 and is_itself[0]:
            return None
        return best_of([Neighbours(rows, scores)], self._count)

    def _seeded(self, queries: Sequence[Query], block: range) -> list[Neighbours]:
        targets = self._target.sequences
        if not self._by_windows or self._options.candidates == "all":
            return [NO_NEIGHBOURS] * len(queries)
        if index := self._target.index:
            return [seeded_by_words(index, query.letters, targets, self._seeded_count) for query in queries]
        letters = [query.letters for query in queries]
        matcher = SeedMatcher(np.concatenate(letters), offsets_of(letters))
        return matcher.best(targets.residues, targets.offsets, block.start, block.stop, self._seeded_count)

    def _scan(self, task: tuple[list[Query], range]) -> list[_Scanned]:
        return list(map(_Scanned, self._measure.nearest(*task, self._count), self._seeded(*task)))

    def _merged(self, first: _Scanned, second: _Scanned) -> _Scanned:
        return _Scanned(
            best_of([first.by_vectors, second.by_vectors], self._count),
            best_of([first.by_seeds, second.by_seeds], self._seeded_count),
        )

    def _candidates(self, query: Query, scanned: _Scanned | None, partners: Neighbours | None) -> Columns:
        """Copies come first and always. Partners come on top of --max-seqs, so they displace nothing."""
        if partners and self._only_partners:
            near, seeded = partners, NO_NEIGHBOURS
        else:
            assert scanned
            near, seeded = scanned
            if self._by_windows:
                near = near.where(near.scores >= min_z_score(self._options.sensitivity))
        copies = self._target.sequences.identical(query.digest)
        known_scores = dict(zip(near.rows.tolist(), near.scores.tolist(), strict=True))
        chosen = list(dict.fromkeys([*copies.tolist(), *seeded.rows.tolist(), *known_scores]))
        chosen = chosen[: max(self._count, len(copies))]
        rows = np.array(list(dict.fromkeys(chosen + partners.rows.tolist())) if partners else chosen, np.int64)
        scores = np.array([known_scores.get(row, np.nan) for row in rows.tolist()], np.float32)
        if (is_unknown := np.isnan(scores)).any():
            scores[is_unknown] = self._measure.scores(query, rows[is_unknown])
        order = np.lexsort((rows, -scores, np.arange(len(rows)) >= len(copies)))
        return {"target": rows[order], self._measure.column: scores[order]}

    def run(self, queries: Sequence[Query], rows: range, workers: Workers, on_gpu: bool = False) -> Batches:
        """The candidates of the queries with these rows."""
        workers.reserve(each=max(self._count * _BYTES_PER_CANDIDATE - _USUAL_CANDIDATE_BYTES, 0))
        if self._only_partners and (queries[rows.start].domains is None or not self._target.domains):
            log.warning("Without plmdb pfamannotate on both sides, every query is compared with every target")
        most_queries = max(VECTORS_PER_BATCH // max(VECTORS_PER_BATCH * self._count // _HITS_PER_BATCH, 1), 1)
        batches, blocks = self._measure.schedule(queries, rows, most_queries, workers.threads)

        def with_partners(batch: list[Query]) -> tuple[list[Query], list[Neighbours | None], list[range]]:
            partners = list(map(self._partners, batch))
            return batch, partners, [] if self._only_partners and all(partners) else blocks

        def found() -> Iterator[list[Found]]:
            # Without domains there is nothing for the threads to do, and they would only read ahead.
            ahead, behind = itertools.tee((workers.map if self._target.domains else map)(with_partners, batches))
            tasks = ((batch, block) for batch, _, needed in ahead for block in needed)
            scans = (map if on_gpu else workers.map)(self._scan, tasks)
            for batch, partners, needed in behind:
                scanned: list[_Scanned | None] = [None] * len(batch)
                for part in itertools.islice(scans, len(needed)):
                    scanned = [self._merged(old, new) if old else new for old, new in zip(scanned, part, strict=True)]
                yield [
                    Found(query, self._candidates(query, nearest, by_pfam))
                    for query, nearest, by_pfam in zip(batch, scanned, partners, strict=True)
                    if query.row in rows
                ]

        return found()
