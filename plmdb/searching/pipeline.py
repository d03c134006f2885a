"""The steps of a search, joined so that they stream into each other."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plmdb.embedding.on_demand import ProteinCache
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.networks import choose_device
from plmdb.kernels.traceback import canvas_bytes
from plmdb.options import PredictOptions, ScoringName, SearchOptions, StrPath
from plmdb.papers.mmseqs_hits import MmseqsHits
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.readers.mmseqs_results import AnyResult
from plmdb.scoring.hits import HITS_PER_BATCH, PAIR_COLUMNS, Hits
from plmdb.searching.align import QueryAligner, scored_on_device
from plmdb.searching.combine import Combiner
from plmdb.searching.iterate import CONFIDENT, IteratedAligner
from plmdb.searching.nearness import ByWholeProteins, ByWindows
from plmdb.searching.plmalign import plmalign_hits
from plmdb.searching.predict import Comparer, predict_hits
from plmdb.searching.prefilter import Prefilter
from plmdb.searching.query import Batches, Queries, as_hits
from plmdb.searching.scorers import BlosumScorer, CodeScorer
from plmdb.searching.target import Target
from plmdb.searching.tasks import Work, each_query, each_query_with_codes

if TYPE_CHECKING:
    from plmdb.scoring.device import Device

PREDICTED_SCORES = frozenset({"similarity", "tm_score"})
_USUAL_CANVAS_BYTES = 2**26


def is_by_windows(encoder: Encoder, options: PredictOptions) -> bool:
    return encoder.is_calibrated and not options.similarity


def _with_progress(description: str, queries: int, batches: Batches) -> Iterator[Hits]:
    with progress(description, queries, "queries") as bar:
        for hits in as_hits(batches):
            bar.update(len(hits.counts))
            yield hits


@dataclass(frozen=True)
class Pipeline:
    """Searches one embedded target with any queries. Each step is given only what it needs.

    Its public methods give the hits of the queries with the given `rows`.
    """

    target: Target
    options: SearchOptions
    scoring: ScoringName | None  # None if it does not align
    cache: ProteinCache | None = None  # if the candidates are embedded on demand
    is_backwards: bool = False  # the second search of `easy-rbh`

    def _device(self) -> "Device | None":
        """The kernels are quick and torch is slow to load, so only --gpu 1 moves the search itself."""
        if not self.options.resources.gpu:
            return None
        name = choose_device(True)
        from plmdb.scoring.device import Device

        return Device.named(name)

    def _comparer(self) -> Comparer:
        device = self._device()
        return Comparer(self.target, self.options.predict, device.product if device else np.matmul)

    def _code_scorer(self, evalue: float) -> CodeScorer:
        encoder = self.cache.embedder.encoder if self.cache else self.target.encoder
        return CodeScorer(encoder.space, encoder.calibration.significance, self.target.size, evalue)

    def _aligner(self) -> QueryAligner:
        options = self.options.align
        return QueryAligner(self._code_scorer(options.evalue) if self.scoring == "codes" else BlosumScorer(), options)

    def _prefiltered(self, queries: Queries, rows: range, workers: Workers) -> Batches:
        options, device = self.options.prefilter, self._device()
        measure: ByWindows | ByWholeProteins
        if is_by_windows(self.target.encoder, self.options.predict):
            measure = ByWindows(self.target, options.probes, device)
        else:
            measure = ByWholeProteins(self.target, options.probes, self._comparer())
        return Prefilter(self.target, options, measure).run(queries, rows, workers, on_gpu=bool(device))

    def _predicted(self, batches: Batches, workers: Workers) -> Batches:
        return predict_hits(batches, self.target, self._comparer(), self.options.predict.min_similarity, workers)

    def _with_alignments(self, work: Work, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        if workers.memory_limit:  # each thread may trace the longest query against the longest target
            largest = canvas_bytes(queries.sequences.longest, self.target.sequences.longest)
            workers.reserve(each=max(largest - _USUAL_CANVAS_BYTES, 0))
        return each_query_with_codes(work, batches, self.target, self.cache, workers)

    def _aligned(self, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        if self.scoring == "plmalign":
            assert self.cache
            return plmalign_hits(batches, queries.sequences, self.target, self.cache, self.options.align, workers)
        aligner = self._aligner()
        if not self.cache and (device := self._device()):
            batches = (scored_on_device(batch, self.target, aligner.scorer, device) for batch in batches)
        return self._with_alignments(aligner, queries, batches, workers)

    def _iterated(self, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        options = self.options
        scorer = self._code_scorer(max(options.align.evalue, CONFIDENT))
        aligner = IteratedAligner(scorer, options.workflow.num_iterations, options.align, options.prefilter)
        return self._with_alignments(aligner, queries, batches, workers)

    def _combined(self, path: StrPath, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        table = MmseqsHits(path, queries.sequences, self.target.sequences, self.is_backwards)
        combiner = Combiner(
            table, self._comparer(), self._aligner(), self.options.workflow, self.options.prefilter.max_seqs
        )
        candidates = each_query(combiner.candidates, batches, self.target, workers)
        return self._with_alignments(combiner.align, queries, candidates, workers)

    def prefilter(self, queries: Queries, rows: range, workers: Workers) -> Iterator[Hits]:
        return _with_progress("Prefiltering", len(rows), self._prefiltered(queries, rows, workers))

    def predict(self, queries: Queries, rows: range, workers: Workers, source: AnyResult | None) -> Iterator[Hits]:
        """Of the pairs in `source`, or else of the prefilter's."""
        pairs: Batches
        if source:
            pairs = queries.with_hits(source.batches(HITS_PER_BATCH, rows=rows))
        else:
            pairs = self._prefiltered(queries, rows, workers)
        return _with_progress("Predicting", len(rows), self._predicted(pairs, workers))

    def align(self, queries: Queries, rows: range, workers: Workers, source: AnyResult) -> Iterator[Hits]:
        pairs = queries.with_hits(source.batches(HITS_PER_BATCH, PAIR_COLUMNS, rows))
        return _with_progress("Aligning", len(rows), self._aligned(queries, pairs, workers))

    def search(
        self, queries: Queries, rows: range, workers: Workers, scores: Set[str] = PREDICTED_SCORES
    ) -> Iterator[Hits]:
        """`scores` names the optional columns that will be looked at."""
        workflow, filters = self.options.workflow, self.options.predict.min_similarity is not None
        batches, needs_prediction = self._prefiltered(queries, rows, workers), bool(scores & PREDICTED_SCORES)
        if filters:
            batches, needs_prediction = self._predicted(batches, workers), False
        if workflow.mmseqs_hits:
            batches, needs_prediction = self._combined(workflow.mmseqs_hits, queries, batches, workers), False
        elif workflow.num_iterations > 1:  # which finds new pairs
            batches, needs_prediction = self._iterated(queries, batches, workers), needs_prediction or filters
        else:
            batches = self._aligned(queries, batches, workers)
        if needs_prediction:  # alignment does not use it, so only the hits that it reports get one
            batches = self._predicted(batches, workers)
        return _with_progress("Searching", len(rows), batches)
