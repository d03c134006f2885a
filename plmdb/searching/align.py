"""Score every candidate, rank by E-value, and trace back those that are reported."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.sequences import offsets_of
from plmdb.models.significance import bits
from plmdb.options import AlignOptions
from plmdb.scoring.alignment import BLOSUM62, MASKED, Proteins, Residues, Traces
from plmdb.scoring.hits import Columns, concatenate, take
from plmdb.searching.query import Found, Query
from plmdb.searching.reporting import pair_columns, passes_filters, trace_columns
from plmdb.searching.scorers import Scorer, Verdict
from plmdb.searching.target import Target

if TYPE_CHECKING:
    from plmdb.scoring.device import Device

_TRACES_AT_ONCE = 512


def _copies(count: int, length: int) -> Traces:
    """An identical sequence aligns from end to end, whatever its codes say."""
    row = [0, 0, length, 0, length, 1, length, length, 0]
    return Traces._make([*(np.full(count, value) for value in row), np.full(count, length << 2, np.uint32)])


def _significance(query: Query, target: Target, log_evalues: NDArray[np.float64]) -> Columns:
    return {"evalue": np.exp(log_evalues), "bits": bits(log_evalues, len(query.letters), target.size.residues)}


class QueryAligner:
    def __init__(self, scorer: Scorer, options: AlignOptions) -> None:
        self.scorer, self._options = scorer, options
        self._log_cutoff = math.log(options.evalue) if options.evalue else -math.inf

    def _traced(self, query: Query, target: Target, rows: NDArray[Any], by_letters: NDArray[np.bool_]) -> Columns:
        aligner = self.scorer.path_scoring.aligner(self.scorer.residues(query), self._options.mode)
        proteins, is_copy = self.scorer.proteins(target, rows), target.are_copies(query, rows)
        usual, copies, close = map(np.flatnonzero, (~is_copy & ~by_letters, is_copy, ~is_copy & by_letters))
        parts = [aligner.traces(*proteins.take(usual))]
        if len(copies):
            parts.append(_copies(len(copies), len(query.letters)))
        if len(close):
            letters = BLOSUM62.aligner(Residues.plain(query.letters), self._options.mode)
            parts.append(letters.traces(*proteins.take(close).without_codes()))
        columns = concatenate([trace_columns(traces, self.scorer.unit) for traces in parts])
        if len(others := np.r_[copies, close]):  # so that the column has one unit
            columns["raw_score"][len(usual) :] = aligner.scores(*proteins.take(others)) / self.scorer.unit
        return take(columns, np.argsort(np.r_[usual, others]))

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
            scores = [self.scorer.scoring.aligner(first).scores(*Proteins.one(second)) for first, second in choices]
            best = choices[int(np.argmax(scores))]
            log_evalue = self.scorer.further_log_evalue(query, target, row, np.max(scores, axis=0), best)
            traces = self.scorer.path_scoring.aligner(best[0]).traces(*Proteins.one(best[1]))
            if log_evalue[0] > self._log_cutoff or not traces.pairs[0]:
                return
            significance = _significance(query, target, log_evalue)
            if significance["bits"] > hit["bits"]:
                significance = {name: hit[name] for name in significance}
            hit = pair | significance | trace_columns(traces, self.scorer.unit)
            if passes_filters(hit, len(query.letters), length, self._options)[0]:
                yield hit

    def report(self, query: Query, target: Target, candidates: Columns, verdict: Verdict, order: Any = None) -> Columns:
        """Best first, unless `order` gives each candidate's rank."""
        options, is_copy = self._options, target.are_copies(query, candidates["target"])
        log_evalues = np.where(is_copy, verdict.log_evalues.min(initial=np.inf), verdict.log_evalues)
        ranked = np.lexsort((candidates["target"], log_evalues if order is None else order, ~is_copy))
        ranked = ranked[(is_copy | (log_evalues <= self._log_cutoff))[ranked]]
        pending = take(candidates | _significance(query, target, log_evalues), ranked)
        by_letters = np.broadcast_to(verdict.by_letters, is_copy.shape)[ranked]
        wanted, parts = options.max_accept or len(ranked), []
        size = min(max(wanted, 8), _TRACES_AT_ONCE)
        for start in range(0, max(len(ranked), 1), size):
            hits = take(pending, slice(start, start + size))
            hits |= self._traced(query, target, hits["target"], by_letters[start : start + size])
            passing = passes_filters(hits, len(query.letters), target.lengths(hits["target"]), options)
            parts.append(take(hits, np.flatnonzero(passing)[:wanted]))
            wanted -= len(parts[-1]["target"])
            if not wanted:
                break
        reported = concatenate(parts)
        if not (options.alt_ali and len(reported["target"])):
            return reported
        singles = (take(reported, slice(i, i + 1)) for i in range(len(reported["target"])))
        return concatenate([part for hit in singles for part in (hit, *self._further(query, target, hit))])

    def __call__(self, query: Query, target: Target, hits: Columns) -> Columns:
        candidates = pair_columns(hits, "device_score")
        known = candidates.pop("device_score", None)
        return self.report(query, target, candidates, self.scorer.verdict(query, target, candidates["target"], known))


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
