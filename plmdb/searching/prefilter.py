"""Each query's candidates: its nearest vectors, similar sequences, shared Pfam clans, and its copies."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.domains import Grouping
from plmdb.db.sequences import offsets_of
from plmdb.kernels.seeds import SEGMENT_COST
from plmdb.models.heads import Floats
from plmdb.models.statistics import LONGEST_PEPTIDE
from plmdb.options import FULL_SENSITIVITY, PrefilterOptions
from plmdb.parallel import Workers
from plmdb.scoring.hits import Columns, take
from plmdb.scoring.letters import GAPLESS_LAMBDA
from plmdb.scoring.neighbours import NO_NEIGHBOURS, Neighbours, best_of
from plmdb.scoring.reporting import pair_columns
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.searching.index import seeded_by_words
from plmdb.searching.nearness import VECTORS_PER_BATCH, ByWholeProteins, ByWindows
from plmdb.searching.query import Batches, Found, Query
from plmdb.searching.target import Target

log = logging.getLogger(__name__)

_HITS_PER_BATCH = 2**17
_BYTES_PER_CANDIDATE = 1024  # through all steps, with those that wait between them
_USUAL_CANDIDATE_BYTES = 2**24
_GAPLESS_K = 0.13
_SURE_Z_SCORE = 8  # nearly all pairs that BLAST is sure of and seeds miss lie above it
MOST_CLOSE = 10_000
SHORTLIST = 50  # a shorter list is chosen from this many by aligning them
_PAPER_SELF_SCORE = 0.999
_LOWEST_Z_SCORE = 1.5  # that is kept just below full sensitivity


def min_z_score(sensitivity: float) -> float:
    """Each step down from full sensitivity asks for one more standard deviation."""
    return -math.inf if sensitivity == FULL_SENSITIVITY else _LOWEST_Z_SCORE + FULL_SENSITIVITY - sensitivity


def most_candidates(options: PrefilterOptions, target: Target) -> int:
    """Close homologs and Pfam's partners aside."""
    return len(target.embedded) if options.candidates == "all" else min(options.neighbours, len(target.embedded))


def close_seed_score(query_length: int, residues: int) -> float:
    """What gapless matches score about once by chance in the whole target."""
    return max(math.log(_GAPLESS_K * query_length * residues) / GAPLESS_LAMBDA - SEGMENT_COST, SEEDED)


def _in_turns(regions: Sequence[Neighbours], count: int) -> NDArray[np.int64]:
    """Every region's best, then every region's second best, and so on."""
    if len(regions) == 1:
        return regions[0].rows[:count]
    turns = np.concatenate([np.arange(len(region.rows)) for region in regions])
    rows, scores = map(np.concatenate, zip(*regions, strict=True))
    return rows[np.lexsort((-scores, turns))[:count]]


def _distinct(*lists: NDArray[Any]) -> NDArray[np.int64]:
    """Each row where it first comes."""
    rows = np.concatenate(lists, dtype=np.int64)
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


def with_members(query: Query, target: Target, clusters: Columns) -> Columns:
    """From rows of `target.embedded` to the proteins that they stand for, with the query's copies first."""
    if not target.segments:
        return clusters
    rows, counts = target.members(clusters["target"])
    hits = pair_columns({name: column.repeat(counts) for name, column in clusters.items()} | {"target": rows})
    return take(hits, np.argsort(~target.are_copies(query, hits["target"]), kind="stable"))


Rank = Callable[[Query, NDArray[np.int64]], NDArray[Any]]  # gives the better candidates lower values


class _Scanned(NamedTuple):
    by_vectors: list[Neighbours]  # of each region, without the close homologs
    by_seeds: Neighbours


class Prefilter:
    def __init__(
        self, target: Target, options: PrefilterOptions, measure: ByWindows | ByWholeProteins, rank: Rank | None
    ) -> None:
        """`rank` is None if the target has no codes. It and `measure` take the rows of `target.embedded`.

        So do the lists here, until `_candidates` gives each cluster's members.
        """
        self._target, self._options, self._measure = target, options, measure
        self._by_windows = isinstance(measure, ByWindows)
        self._only_partners = options.candidates in ("clan", "family")
        self._grouping: Grouping = "family" if options.candidates == "family" else "clan"
        self._count = self._listed = most_candidates(options, target)
        self._rank = rank if self._by_windows and not self._only_partners else None
        if self._rank:
            self._listed = min(max(self._count, SHORTLIST), len(target.embedded))
        self._most_kept = MOST_CLOSE + self._listed
        # Where each candidate must be embedded, the default is a fixed number too.
        self._adds_all_close = options.max_seqs is None and bool(self._rank)

    def _partners(self, query: Query) -> Neighbours | None:
        """By Pfam. None if the query has none but itself: the paper then compares it with every target."""
        if self._options.candidates == "all" or not query.domains:
            return None
        rows = self._target.pfam_partners(query, self._grouping)
        if not len(rows):
            return None
        clusters = self._target.clusters(rows)
        scores = self._measure.scores(query, clusters)
        is_itself = self._target.are_copies(query, rows) if self._by_windows else scores >= _PAPER_SELF_SCORE
        if self._only_partners and len(rows) == 1 and is_itself[0]:
            return None
        return best_of([Neighbours(clusters, scores)], self._count, distinct=False)

    def _seeded(self, queries: Sequence[Query], block: range) -> list[Neighbours]:
        target = self._target
        if not self._by_windows or self._options.candidates == "all":
            return [NO_NEIGHBOURS] * len(queries)
        letters = [query.profile.telling_letters() for query in queries]
        if target.index:
            found = (seeded_by_words(target.index, query, target.sequences, self._most_kept) for query in letters)
            in_clusters = (Neighbours(target.clusters(rows), scores) for rows, scores in found)
            return [best_of([seeded], self._most_kept, distinct=False) for seeded in in_clusters]
        clusters = np.arange(
            block.start, min(block.stop, target.segments.representatives if target.segments else block.stop)
        )
        rows, counts = target.members(clusters)
        matcher = SeedMatcher(np.concatenate(letters), offsets_of(letters))
        return matcher.best(target.letters(rows), clusters.repeat(counts), self._most_kept)

    def _close(self, query: Query, seeded: Neighbours) -> NDArray[np.int64]:
        """Those that the letters find by themselves, best first."""
        least = close_seed_score(len(query.letters), len(self._target.sequences.residues))
        return seeded.rows[seeded.scores >= least][:MOST_CLOSE]

    def _sure_count(self, query: Query, neighbours: Neighbours) -> int:
        """How many of them do not count against the list. All peptides' vectors are alike."""
        if not self._adds_all_close or len(query.letters) <= LONGEST_PEPTIDE:
            return 0
        return min(int((neighbours.scores >= _SURE_Z_SCORE).sum()), MOST_CLOSE)

    def _wanted(self, query: Query, neighbours: Neighbours, close: int = 0) -> int:
        """However many homologs are sure, half as many places as usual are left for the doubtful ones."""
        return max(self._listed, close + self._sure_count(query, neighbours) + self._listed // 2)

    def _scan(self, task: tuple[list[Query], range]) -> list[_Scanned]:
        """Close homologs are taken out of the neighbours, so that they cannot crowd out remote ones."""
        queries, block = task
        seeded = self._seeded(queries, block)
        close = list(map(self._close, queries, seeded))
        scanned, waiting, count = {}, list(range(len(queries))), self._listed
        while waiting:  # those with a large family look deeper
            depth = count + max(len(close[i]) for i in waiting)
            for i, regions in zip(
                waiting, self._measure.nearest([queries[i] for i in waiting], block, depth), strict=True
            ):
                regions = [region.without(close[i]) for region in regions]
                wanted = [self._wanted(queries[i], region) for region in regions]
                if max(wanted) <= count or depth >= len(block):
                    scanned[i] = _Scanned(list(map(Neighbours.first, regions, wanted)), seeded[i])
            waiting, count = [i for i in waiting if i not in scanned], 8 * count
        return [scanned[i] for i in range(len(queries))]

    def _merged(self, query: Query, first: _Scanned, second: _Scanned) -> _Scanned:
        regions = (
            best_of(parts, MOST_CLOSE + self._most_kept)
            for parts in zip(first.by_vectors, second.by_vectors, strict=True)
        )
        return _Scanned(
            [region.first(self._wanted(query, region)) for region in regions],
            best_of([first.by_seeds, second.by_seeds], self._most_kept),
        )

    def _chosen(self, query: Query, scanned: _Scanned, copies: NDArray[np.int64]) -> NDArray[np.int64]:
        """Close homologs get two thirds of the places, or by default as many as they need."""
        regions, seeded = scanned
        if self._by_windows:
            regions = [region.where(region.scores >= min_z_score(self._options.sensitivity)) for region in regions]
        best, close, count = best_of(regions, self._most_kept), self._close(query, seeded), self._listed
        first_close = close[: -(-2 * count // 3)]
        if self._adds_all_close:
            first_close, count = (
                np.r_[close, best.rows[: self._sure_count(query, best)]],
                self._wanted(query, best, len(close)),
            )
        elif len(first_close) < len(close) and isinstance(self._measure, ByWindows):
            first_close = self._measure.in_turns_by_region(query, close)[: len(first_close)]
        doubtful = seeded.rows[len(close) :][: self._listed // 6]
        rows = _distinct(copies, first_close, doubtful, _in_turns(regions, self._listed // 2), best.rows, close)
        rows = rows[: max(count, len(copies))]
        if self._rank and self._listed > self._count and len(rows) > self._count:
            order = np.lexsort((self._rank(query, rows), np.arange(len(rows)) >= len(copies)))
            return rows[order[: max(self._count, len(copies))]]
        return rows

    def _candidates(self, query: Query, scanned: _Scanned | None, partners: Neighbours | None) -> Found:
        """Copies come first and always. Partners come on top of --max-seqs, so they displace nothing."""
        copies = _distinct(self._target.clusters(self._target.sequences.identical(query.digest)))
        if partners and self._only_partners:
            scanned = _Scanned([partners], NO_NEIGHBOURS)
            rows = _distinct(copies, partners.rows)[: max(self._count, len(copies))]
        else:
            assert scanned
            rows = self._chosen(query, scanned, copies)
        if partners:
            rows = _distinct(rows, partners.rows)
        scores = self._scores(query, rows, scanned.by_vectors)
        order = np.lexsort((rows, -scores, np.arange(len(rows)) >= len(copies)))
        hits = with_members(query, self._target, {"target": rows[order], self._measure.column: scores[order]})
        if partners and self._only_partners and self._target.segments:  # a member may lack the shared domain
            is_partner = np.isin(hits["target"], self._target.pfam_partners(query, self._grouping))
            hits = take(hits, is_partner | self._target.are_copies(query, hits["target"]))
        return Found(query, hits)

    def _scores(self, query: Query, rows: NDArray[np.int64], regions: Sequence[Neighbours]) -> Floats:
        """Those that the scan gave are not computed again, unless a region may have dropped a better one."""
        floor = max(region.scores[-1] if len(region.rows) else -np.inf for region in regions)
        scanned = best_of([region.where(region.scores >= floor) for region in regions], len(self._target))
        known = dict(zip(scanned.rows.tolist(), scanned.scores.tolist(), strict=True))
        scores = np.array([known.get(row, np.nan) for row in rows.tolist()], np.float32)
        if (is_unknown := np.isnan(scores)).any():
            scores[is_unknown] = self._measure.scores(query, rows[is_unknown])
        return scores

    def run(self, queries: Sequence[Query], rows: range, workers: Workers, on_gpu: bool = False) -> Batches:
        """The candidates of the queries with these rows."""
        workers.reserve(each=max(self._listed * _BYTES_PER_CANDIDATE - _USUAL_CANDIDATE_BYTES, 0))
        if self._only_partners and (queries[rows.start].domains is None or not self._target.domains):
            log.warning("Without plmdb pfamannotate on both sides, every query is compared with every target")
        most_queries = max(VECTORS_PER_BATCH // max(VECTORS_PER_BATCH * self._listed // _HITS_PER_BATCH, 1), 1)
        batches, blocks = self._measure.schedule(queries, rows, most_queries, workers.threads)

        def with_partners(batch: list[Query]) -> tuple[list[Query], list[Neighbours | None], list[range]]:
            partners = list(map(self._partners, batch))
            return batch, partners, [] if self._only_partners and all(partners) else blocks

        def scanned_batches() -> Iterator[list[tuple[Query, _Scanned | None, Neighbours | None]]]:
            # Without domains there is nothing for the threads to do, and they would only read ahead.
            ahead, behind = itertools.tee((workers.map if self._target.domains else map)(with_partners, batches))
            tasks = ((batch, block) for batch, _, needed in ahead for block in needed)
            scans = (map if on_gpu else workers.map)(self._scan, tasks)
            for batch, partners, needed in behind:
                scanned: list[_Scanned | None] = [None] * len(batch)
                for part in itertools.islice(scans, len(needed)):
                    scanned = [
                        self._merged(query, old, new) if old else new
                        for query, old, new in zip(batch, scanned, part, strict=True)
                    ]
                yield [found for found in zip(batch, scanned, partners, strict=True) if found[0].row in rows]

        return workers.map(lambda batch: [self._candidates(*found) for found in batch], scanned_batches())
