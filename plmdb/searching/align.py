"""Score every candidate, rank by E-value, and trace back those that are reported."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.sequences import offsets_of
from plmdb.options import AlignOptions
from plmdb.scoring.alignment import MASKED, Residues
from plmdb.scoring.hits import Columns, concatenate, take
from plmdb.scoring.reporting import pair_columns, passes_filters
from plmdb.searching.query import Found, Query
from plmdb.searching.scorers import LogEvalues, Scorer, Verdict
from plmdb.searching.target import Target

if TYPE_CHECKING:
    from plmdb.scoring.device import Device

_TRACES_AT_ONCE = 512
_MOST_OVERLAP = 0.25  # of a hit, with those that --greedy-best-hits has kept


def greedy_cover(hits: Columns, length: int) -> NDArray[np.int64]:
    """The hits, in their order, that mostly cover a part of the query that no better one does."""
    is_covered, kept = np.zeros(length, bool), []
    for hit in np.argsort(-hits["bits"], kind="stable").tolist():
        span = is_covered[hits["query_start"][hit] : hits["query_end"][hit]]
        if span.mean() <= _MOST_OVERLAP:
            span[:] = True
            kept.append(hit)
    return np.sort(np.array(kept, np.int64))


class QueryAligner:
    def __init__(self, scorer: Scorer, options: AlignOptions, evalue: float) -> None:
        self.scorer, self._options = scorer, options
        self._log_cutoff = math.log(evalue) if evalue else -math.inf

    def _further(self, query: Query, target: Target, hit: Columns) -> Iterator[Columns]:
        """Alignments that use a new part of the target, as MMseqs2's do, or a new part of the query."""
        row, pair = hit["target"], pair_columns(hit)
        residues, (start,), length = self.scorer.proteins(target, row)
        plain = self.scorer.residues(query), residues.part(start, start + length[0])
        masked = [Residues(side.letters.copy(), side.codes) for side in plain]
        for _ in range(self._options.alt_ali):
            for side, name in zip(masked, ("query", "target"), strict=True):
                side.letters[hit[f"{name}_start"][0] : hit[f"{name}_end"][0]] = MASKED
            choices = [(plain[0], masked[1]), (masked[0], plain[1])]
            verdicts = [self.scorer.verdict_on_rest(query, target, row, choice) for choice in choices]
            best = min(verdicts, key=lambda verdict: verdict.log_evalues[0])
            if best.log_evalues[0] > self._log_cutoff:
                return
            significance = self.scorer.significance(query, target, best.log_evalues, best.edges)
            if significance["bits"] > hit["bits"]:
                significance = {name: hit[name] for name in significance}
            hit = pair | significance | best.alignments(np.arange(1), "local")
            if not hit["pairs"][0]:
                return
            if passes_filters(hit, len(query.letters), length, self._options)[0]:
                yield hit

    def report(
        self,
        query: Query,
        target: Target,
        candidates: Columns,
        verdict: Verdict,
        log_evalues: LogEvalues,
        order: Any = None,
    ) -> Columns:
        """Best first, unless `order` gives each candidate's rank. `verdict` gives the alignments."""
        options, is_copy = self._options, target.are_copies(query, candidates["target"])
        edges = np.where(log_evalues == verdict.log_evalues, verdict.edges, 0)  # another's E-value has none
        if is_copy.any():
            best = log_evalues.argmin()
            log_evalues, edges = (
                np.where(is_copy, log_evalues[best], log_evalues),
                np.where(is_copy, edges[best], edges),
            )
        ranked = np.lexsort((candidates["target"], log_evalues if order is None else order, ~is_copy))
        ranked = ranked[(is_copy | (log_evalues <= self._log_cutoff))[ranked]]
        wanted, parts = len(ranked) if options.greedy_best_hits else options.max_accept or len(ranked), []
        size = min(max(wanted, 8), _TRACES_AT_ONCE)
        for start in range(0, max(len(ranked), 1), size):
            places = ranked[start : start + size]
            hits = take(candidates, places) | self.scorer.significance(
                query, target, log_evalues[places], edges[places]
            )
            hits |= verdict.alignments(places, options.mode)
            passing = passes_filters(hits, len(query.letters), target.lengths(hits["target"]), options)
            parts.append(
                hits if passing.all() and len(places) <= wanted else take(hits, np.flatnonzero(passing)[:wanted])
            )
            wanted -= len(parts[-1]["target"])
            if not wanted:
                break
        reported = concatenate(parts)
        if options.alt_ali and len(reported["target"]):
            singles = (take(reported, slice(i, i + 1)) for i in range(len(reported["target"])))
            reported = concatenate([part for hit in singles for part in (hit, *self._further(query, target, hit))])
        if options.greedy_best_hits:
            reported = take(reported, greedy_cover(reported, len(query.letters))[: options.max_accept])
        return reported

    def __call__(self, query: Query, target: Target, hits: Columns) -> Columns:
        candidates = pair_columns(hits, "device_score")
        known = candidates.pop("device_score", None)
        verdict = self.scorer.verdict(query, target, candidates["target"], known)
        return self.report(query, target, candidates, verdict, verdict.log_evalues)


def scored_on_device(batch: list[Found], target: Target, scorer: Scorer, device: "Device") -> list[Found]:
    """A GPU needs many queries' pairs at once. Only the few tracebacks are left to the CPU."""
    counts = [len(hits["target"]) for _, hits in batch]
    targets = scorer.proteins(target, np.concatenate([hits["target"] for _, hits in batch]))
    queries = Residues(*map(np.concatenate, zip(*(scorer.residues(query) for query, _ in batch), strict=True)))
    offsets = offsets_of(query.letters for query, _ in batch)
    starts = np.array([offsets[:-1].repeat(counts), targets.starts])
    lengths = np.array([np.diff(offsets).repeat(counts), targets.lengths])
    scores = np.split(
        device.local_scores(scorer.scoring, (queries, targets.residues), starts, lengths), np.cumsum(counts)[:-1]
    )
    return [Found(query, hits | {"device_score": part}) for (query, hits), part in zip(batch, scores, strict=True)]
