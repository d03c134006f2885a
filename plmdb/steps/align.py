"""Score every candidate, rank by E-value, and trace back those that are reported."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.embeddings import PREFIX
from plmdb.db.layer import layer_names
from plmdb.errors import PlmdbError, UsageError
from plmdb.kernels.traceback import canvas_bytes
from plmdb.memory import threads_within
from plmdb.parallel import ordered_map, runs
from plmdb.scoring.alignment import BLOSUM62, MASKED, Residues, Traces
from plmdb.scoring.hits import Columns, Hits, concatenate, take
from plmdb.scoring.significance import bits
from plmdb.steps.candidates import Work, on_candidates
from plmdb.steps.embed import usual_representation
from plmdb.steps.plmalign import plmalign_hits
from plmdb.steps.reporting import pair_columns, passes_filters, trace_columns
from plmdb.steps.scorers import BlosumScorer, CodeScorer, Probe, Scorer, Verdict
from plmdb.steps.sides import Sides

_CELLS_PER_JOB = 2**28
_TRACES_AT_ONCE = 512
_USUAL_CANVAS_BYTES = 2**26
_ORIGIN = np.zeros(1, np.int64)


def _copies(count: int, length: int) -> Traces:
    """An identical sequence aligns from end to end, whatever its codes say."""
    row = [0, 0, length, 0, length, 1, length, length, 0]
    return Traces._make([*(np.full(count, value) for value in row), np.full(count, length << 2, np.uint32)])


class QueryAligner:
    def __init__(self, sides: Sides, scorer: Scorer) -> None:
        self.sides, self.scorer, self._options, self._targets = (sides, scorer, sides.options, sides.target.sequences)
        self._log_cutoff = math.log(self._options.evalue) if self._options.evalue else -math.inf

    def _significance(self, probe: Probe, log_evalues: NDArray[np.float64]) -> Columns:
        scores = bits(log_evalues, len(probe.residues.letters), self.sides.target.size[0])
        return {"evalue": np.exp(log_evalues), "bits": scores}

    def _traced(self, probe: Probe, rows: NDArray[Any], by_letters: NDArray[np.bool_]) -> Columns:
        aligner = self.scorer.path_scoring.aligner(probe.residues, self._options.mode)
        starts, lengths = self._targets.offsets[rows], self._targets.lengths(rows)
        is_copy = self.sides.identical(probe.row, rows)
        usual, copies, close = map(np.flatnonzero, (~is_copy & ~by_letters, is_copy, ~is_copy & by_letters))
        parts = [aligner.traces(self.scorer.targets, starts[usual], lengths[usual])]
        if len(copies):
            parts.append(_copies(len(copies), len(probe.residues.letters)))
        if len(close):
            letters = BLOSUM62.aligner(Residues.plain(probe.residues.letters), self._options.mode)
            parts.append(letters.traces(Residues.plain(self._targets.residues), starts[close], lengths[close]))
        columns = concatenate([trace_columns(traces, self.scorer.unit) for traces in parts])
        if len(others := np.r_[copies, close]):  # so that the column has one unit
            scores = aligner.scores(self.scorer.targets, starts[others], lengths[others])
            columns["raw_score"][len(usual) :] = scores / self.scorer.unit
        return take(columns, np.argsort(np.r_[usual, others]))

    def _further(self, probe: Probe, hit: Columns) -> Iterator[Columns]:
        """Alignments that use a new part of the target, as MMseqs2's do, or a new part of the query."""
        row, pair = hit["target"], pair_columns(hit)
        plain = probe.residues, self.scorer.targets.part(*self._targets.offsets[row[0] : row[0] + 2])
        masked = [Residues(side.letters.copy(), side.codes) for side in plain]
        length = self._targets.lengths(row)
        for _ in range(self._options.alt_ali):
            for side, name in zip(masked, ("query", "target"), strict=True):
                side.letters[hit[f"{name}_start"][0] : hit[f"{name}_end"][0]] = MASKED
            choices = [(plain[0], masked[1]), (masked[0], plain[1])]
            scores = [self.scorer.scoring.aligner(query).scores(target, _ORIGIN, length) for query, target in choices]
            query, target = choices[int(np.argmax(scores))]
            log_evalue = self.scorer.further_log_evalue(probe, row, np.max(scores, axis=0), (query, target))
            traces = self.scorer.path_scoring.aligner(query).traces(target, _ORIGIN, length)
            if log_evalue[0] > self._log_cutoff or not traces.pairs[0]:
                return
            significance = self._significance(probe, log_evalue)
            if significance["bits"] > hit["bits"]:
                significance = {name: hit[name] for name in significance}
            hit = pair | significance | trace_columns(traces, self.scorer.unit)
            if passes_filters(hit, len(query.letters), length, self._options)[0]:
                yield hit

    def report(self, probe: Probe, candidates: Columns, verdict: Verdict, order: Any = None) -> Columns:
        """Best first, unless `order` gives each candidate's rank."""
        options, identical = self._options, self.sides.identical(probe.row, candidates["target"])
        log_evalues = np.where(identical, verdict.log_evalues.min(initial=np.inf), verdict.log_evalues)
        ranked = np.lexsort((candidates["target"], log_evalues if order is None else order, ~identical))
        ranked = ranked[(identical | (log_evalues <= self._log_cutoff))[ranked]]
        pending = take(candidates | self._significance(probe, log_evalues), ranked)
        by_letters = np.broadcast_to(verdict.by_letters, identical.shape)[ranked]
        wanted, parts = options.max_accept or len(ranked), []
        size = min(max(wanted, 8), _TRACES_AT_ONCE)
        for start in range(0, max(len(ranked), 1), size):
            hits = take(pending, slice(start, start + size))
            hits |= self._traced(probe, hits["target"], by_letters[start : start + size])
            passing = passes_filters(hits, len(probe.residues.letters), self._targets.lengths(hits["target"]), options)
            parts.append(take(hits, np.flatnonzero(passing)[:wanted]))
            wanted -= len(parts[-1]["target"])
            if not wanted:
                break
        reported = concatenate(parts)
        if not (options.alt_ali and len(reported["target"])):
            return reported
        singles = (take(reported, slice(i, i + 1)) for i in range(len(reported["target"])))
        return concatenate([part for hit in singles for part in (hit, *self._further(probe, hit))])

    def __call__(self, query: int, columns: Columns) -> Columns:
        probe, candidates = self.scorer.probe(query), pair_columns(columns, "device_score")
        known = candidates.pop("device_score", None)
        return self.report(probe, candidates, self.scorer.verdict(probe, candidates["target"], known))

    def scored_on_device(self, hits: Hits) -> Hits:
        """A GPU needs many queries' pairs at once. Only the few tracebacks are left to the CPU."""
        assert self.sides.device
        own = (self.sides.query.sequences, hits.queries), (self._targets, hits.columns["target"])
        starts = np.array([sequences.offsets[rows] for sequences, rows in own])
        lengths = np.array([sequences.lengths(rows) for sequences, rows in own])
        residues = self.scorer.queries, self.scorer.targets
        scores = self.sides.device.local_scores(self.scorer.scoring, residues, starts, lengths)
        return Hits(hits.first_query, hits.counts, hits.columns | {"device_score": scores})


def scoring_name(sides: Sides) -> str:
    """Also chooses the embeddings, if the scoring needs them."""
    options = sides.options
    if options.alt_ali and (options.mode == "global" or options.scoring == "plmalign"):
        raise UsageError("--alt-ali needs local alignment with --scoring codes or blosum62")
    if options.scoring in ("blosum62", "plmalign"):
        return options.scoring
    database = sides.target.sequences.layer.database
    if not sides.target.chosen and (layer_names(database, PREFIX) or usual_representation(options) != "calibrated"):
        sides.embedded()
    sides.embed_query_for_candidates()
    recipe = (sides.coded_query or sides.target).embedding.recipe
    if options.scoring == "codes" and not recipe.calibration_file:
        raise PlmdbError(
            f"--scoring codes needs a calibrated embedding, and {recipe} is not one; use --scoring blosum62"
        )
    return "codes" if recipe.calibration_file else "blosum62"


def _threads(sides: Sides) -> int | None:
    """Each may trace the longest query against the longest target."""
    limit, threads = sides.options.split_memory_limit, sides.options.threads
    if not limit:
        return threads
    largest = canvas_bytes(sides.query.sequences.longest, sides.target.sequences.longest)
    return threads_within(limit, threads, each=max(largest - _USUAL_CANVAS_BYTES, 0))


def each_query(sides: Sides, batches: Iterable[Hits], work: Work) -> Iterator[Hits]:
    """Apply `work` on all threads, in jobs of about equal alignment cost."""

    def jobs() -> Iterator[list[tuple[int, Columns]]]:
        for hits in batches:
            queries = hits.per_query()
            lengths = sides.query.sequences.lengths(np.array(hits.query_rows))
            targets = np.r_[0, sides.target.sequences.lengths(hits.columns["target"]).cumsum()][
                np.r_[0, hits.counts.cumsum()]
            ]
            for run in runs((lengths * np.diff(targets) + 2**17).tolist(), _CELLS_PER_JOB):
                yield queries[run.start : run.stop]

    return ordered_map(lambda job: Hits.join(job[0][0], [work(*own) for own in job]), jobs(), _threads(sides))


def aligning(sides: Sides, batches: Iterable[Hits], worker: Callable[[Sides], Work]) -> Iterator[Hits]:
    """`each_query` for work that needs the candidates' codes. `worker` gets sides that have them."""
    if not sides.coded_query:
        return each_query(sides, batches, worker(sides))
    return (hits for group in on_candidates(sides, batches, worker) for hits in each_query(sides, *group))


def query_aligner(sides: Sides, scoring: str) -> QueryAligner:
    return QueryAligner(sides, CodeScorer(sides, sides.options.evalue) if scoring == "codes" else BlosumScorer(sides))


def align_hits(sides: Sides, batches: Iterable[Hits]) -> Iterator[Hits]:
    scoring = scoring_name(sides)
    if scoring == "plmalign":
        return plmalign_hits(sides, batches)
    if sides.device and not sides.coded_query:
        batches = map(query_aligner(sides, scoring).scored_on_device, batches)
    return aligning(sides, batches, lambda own: query_aligner(own, scoring))
