"""The steps of a search, joined so that they stream into each other."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from plmdb.db.coordinates import required_coordinates
from plmdb.embedding.on_demand import ProteinCache
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.networks import choose_device
from plmdb.encoders.registry import profile_model_of
from plmdb.kernels.traceback import canvas_bytes
from plmdb.options import PredictOptions, ScoringName, SearchOptions, StrPath
from plmdb.papers.mmseqs_hits import MmseqsHits
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.readers.mmseqs_results import AnyResult
from plmdb.scoring.decoding import band_bytes
from plmdb.scoring.hits import HITS_PER_BATCH, PAIR_COLUMNS, Hits
from plmdb.searching.align import QueryAligner, scored_on_device
from plmdb.searching.code_scorer import CodeScorer
from plmdb.searching.combine import Combiner
from plmdb.searching.full_lists import FullLists
from plmdb.searching.iterate import CONFIDENT, ByCodes, ByLetters, IteratedAligner, Refiner
from plmdb.searching.nearness import ByWholeProteins, ByWindows
from plmdb.searching.plmalign import plmalign_hits
from plmdb.searching.predict import Comparer, predict_hits
from plmdb.searching.prefilter import Prefilter, Rank, most_candidates
from plmdb.searching.profile_prefilter import ProfilePrefilter
from plmdb.searching.profile_scorer import ProfileScorer
from plmdb.searching.query import Batches, Queries, as_hits
from plmdb.searching.realigning import Realigner
from plmdb.searching.scorers import BlosumScorer, Scorer
from plmdb.searching.target import DatabaseSize, Target
from plmdb.searching.tasks import Work, each_query, each_query_with_codes

if TYPE_CHECKING:
    from plmdb.scoring.device import Device

PREDICTED_SCORES = frozenset({"similarity", "tm_score"})
_USUAL_CANVAS_BYTES = 2**26
_USUAL_CHANCE = 3.5e-6


def usual_evalue(size: DatabaseSize) -> float:
    """The same chance for each pair, so that a larger target loses no homologs. To two digits."""
    return float(f"{min(max(_USUAL_CHANCE * size.proteins, 0.01), 10):.2g}")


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
    profiler: Embedder | None = None  # if the queries have predicted profiles
    is_backwards: bool = False  # the second search of `easy-rbh`

    def _device(self) -> "Device | None":
        """The kernels are quick and torch is slow to load, so only --gpu 1 moves the search itself."""
        if not self.options.resources.gpu:
            return None
        name = choose_device(True)
        from plmdb.scoring.device import Device

        return Device.named(name)

    def _comparer(self, target: Target | None = None) -> Comparer:
        device = self._device()
        return Comparer(target or self.target, self.options.predict, device.product if device else np.matmul)

    @property
    def evalue(self) -> float:
        """The largest that is reported."""
        given = self.options.align.evalue
        return usual_evalue(self.target.size) if given is None else given

    def _code_scorer(self, queries: Queries, evalue: float) -> CodeScorer:
        assert queries.coded
        encoder = self.cache.embedder.encoder if self.cache else self.target.encoder
        return CodeScorer(queries.coded.encoder, encoder, self.target.size, evalue)

    def _profile_scorer(self, evalue: float) -> ProfileScorer:
        assert self.profiler
        return ProfileScorer(profile_model_of(self.profiler.encoder.model).statistics, self.target.size, evalue)

    def _aligner(self, queries: Queries) -> QueryAligner:
        scorer: Scorer = BlosumScorer()
        if self.scoring == "codes":
            scorer = self._code_scorer(queries, self.evalue)
        elif self.scoring == "profile":
            scorer = self._profile_scorer(self.evalue)
        return QueryAligner(scorer, self.options.align, self.evalue)

    def _rank(self, queries: Queries) -> Rank | None:
        """By the codes of the prefilter's own layers, so that a `prefilter` alone chooses as a `search` does."""
        target, embedding = self.target.embedded, queries.embedding
        if not (embedding and target.embedding and embedding.has_codes and target.embedding.has_codes):
            return None
        coded = replace(queries, coded=embedding)
        scorer = CodeScorer(embedding.encoder, target.encoder, target.size, math.inf)
        return lambda query, rows: scorer.verdict(coded[query.row], target, rows).log_evalues

    def _profile_prefilter(self) -> ProfilePrefilter:
        """Where each candidate must be embedded, their number is fixed."""
        options = self.options.prefilter
        most = options.neighbours if self.cache else options.max_seqs
        return ProfilePrefilter(self.target, options, most, self._profile_scorer(math.inf))

    def _prefiltered(self, queries: Queries, rows: range, workers: Workers) -> Batches:
        if self.options.prefilter.candidates == "profile":
            return self._profile_prefilter().run(queries, rows, workers)
        options, device = self.options.prefilter, self._device()
        measure: ByWindows | ByWholeProteins
        if is_by_windows(self.target.encoder, self.options.predict):
            measure = ByWindows(self.target.embedded, options.probes, device)
        else:
            measure = ByWholeProteins(self.target.embedded, options.probes, self._comparer(self.target.embedded))
        return Prefilter(self.target, options, measure, self._rank(queries)).run(
            queries, rows, workers, on_gpu=bool(device)
        )

    def _predicted(self, batches: Batches, workers: Workers) -> Batches:
        return predict_hits(batches, self.target, self._comparer(), self.options.predict.min_similarity, workers)

    def _with_alignments(self, work: Work, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        if workers.memory_limit:  # each thread may trace the longest query against the longest target
            largest = canvas_bytes(queries.sequences.longest, self.target.sequences.longest)
            if self.scoring == "codes":
                largest += band_bytes(self.target.sequences.longest)
            workers.reserve(each=max(largest - _USUAL_CANVAS_BYTES, 0))
        return each_query_with_codes(work, batches, self.target, self.cache, workers)

    def _aligned(self, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        if self.scoring == "plmalign":
            assert self.cache
            return plmalign_hits(batches, queries.sequences, self.target, self.cache, self.options.align, workers)
        aligner = self._aligner(queries)
        if not (self.cache or self.target.segments or self.scoring == "profile") and (device := self._device()):
            batches = (scored_on_device(batch, self.target, aligner.scorer, device) for batch in batches)
        return self._with_alignments(aligner, queries, batches, workers)

    def _realigned(self, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        sides = (required_coordinates(side, "TM-align") for side in (queries.sequences, self.target.sequences))
        realigner = Realigner(next(sides), next(sides), self.options.align, workers.threads)
        return each_query(realigner, ([found] for batch in batches for found in batch), self.target, workers)

    def _iterated(self, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        options = self.options
        refiner: Refiner
        if self.scoring == "profile":
            refiner = ByLetters(self._profile_scorer(max(self.evalue, CONFIDENT)), self._profile_prefilter())
        else:
            refiner = ByCodes(self._code_scorer(queries, max(self.evalue, CONFIDENT)), options.prefilter)
        aligner = IteratedAligner(refiner, options.workflow.num_iterations, options.align, self.evalue)
        return self._with_alignments(aligner, queries, batches, workers)

    def _combined(self, path: StrPath, queries: Queries, batches: Batches, workers: Workers) -> Batches:
        table = MmseqsHits(path, queries.sequences, self.target.sequences, self.is_backwards)
        combiner = Combiner(
            table, self._comparer(), self._aligner(queries), self.options.workflow, self.options.prefilter.neighbours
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
        align, columns = (self._realigned, None) if self.scoring == "tmalign" else (self._aligned, PAIR_COLUMNS)
        pairs = queries.with_hits(source.batches(HITS_PER_BATCH, columns, rows))
        return _with_progress("Aligning", len(rows), align(queries, pairs, workers))

    def search(
        self, queries: Queries, rows: range, workers: Workers, scores: Set[str] = PREDICTED_SCORES
    ) -> Iterator[Hits]:
        """`scores` names the optional columns that will be looked at."""
        workflow, filters = self.options.workflow, self.options.predict.min_similarity is not None
        batches = self._prefiltered(queries, rows, workers)
        needs_prediction = bool(scores & PREDICTED_SCORES and self.target.embedding)
        full_lists = FullLists(queries.sequences, most_candidates(self.options.prefilter, self.target), self.target)
        batches = full_lists.noting_candidates(batches)
        if filters:
            batches, needs_prediction = self._predicted(batches, workers), False
        if workflow.mmseqs_hits:
            batches, needs_prediction = self._combined(workflow.mmseqs_hits, queries, batches, workers), False
        elif workflow.num_iterations > 1:  # which finds new pairs
            batches, needs_prediction = self._iterated(queries, batches, workers), needs_prediction or filters
        else:
            batches = self._aligned(queries, batches, workers)
        batches = full_lists.noting_hits(batches)
        if self.options.align.scoring == "tmalign":
            batches = self._realigned(queries, batches, workers)
        if needs_prediction:  # alignment does not use it, so only the hits that it reports get one
            batches = self._predicted(batches, workers)
        return _with_progress("Searching", len(rows), batches)
