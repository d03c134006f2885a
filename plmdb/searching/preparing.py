"""From two databases to a pipeline: plan, refuse what could only fail after hours, and then embed."""

import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from plmdb.db.domains import Domains
from plmdb.db.embeddings import Detail, Embedding
from plmdb.db.index import Index
from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import EmbeddingPlan, Holdings, Purpose, Request, plan_embeddings
from plmdb.embedding.proteins import Embedder
from plmdb.embedding.run import Embeddings, run_plan
from plmdb.encoders.encoder import Encoder
from plmdb.errors import PlmdbError, UsageError
from plmdb.options import PrefilterOptions, ScoringName, SearchOptions
from plmdb.parallel import Workers
from plmdb.searching.pipeline import Pipeline, is_by_windows
from plmdb.searching.predict import find_predictor, missing_predictor
from plmdb.searching.query import Queries
from plmdb.searching.target import DatabaseSize, Target

log = logging.getLogger(__name__)


def _check_options(options: SearchOptions) -> None:
    for path in filter(None, (options.predict.predictor, options.workflow.mmseqs_hits)):
        os.stat(path)
    if options.workflow.mmseqs_hits and (options.align.scoring == "plmalign" or options.workflow.num_iterations > 1):
        raise UsageError("--mmseqs-hits goes with neither --scoring plmalign nor --num-iterations")


def check_scores(
    encoder: Encoder, scoring: ScoringName | None, options: SearchOptions, scores: Collection[str]
) -> None:
    """Refuse optional columns that this search will not give."""
    if "prefilter_score" in scores and (options.workflow.mmseqs_hits or not is_by_windows(encoder, options.predict)):
        raise UsageError(
            "--format-output prefscore needs a calibrated embedding, and neither --similarity nor --mmseqs-hits; "
            "use the column similarity"
        )
    if "probability" in scores and scoring != "codes":
        raise UsageError("--format-output prob needs a calibrated embedding and --scoring codes")
    if "tm_score" in scores and not find_predictor(encoder, options.predict):
        raise missing_predictor(encoder.model)


def plan_search(
    query_db: Holdings | None,
    target_db: Holdings,
    options: SearchOptions,
    purpose: Purpose,
    scores: Collection[str] = (),
) -> EmbeddingPlan:
    """Without a `query_db`, the queries will come one by one. `scores` names the optional columns that are wanted."""
    _check_options(options)
    aligning = options.align if purpose in ("align", "search") else None
    request = Request.of(options.embedding, [target_db, query_db or target_db], aligning)
    may_embed_target = purpose == "search" and bool(query_db) and not options.resources.shard
    plan = plan_embeddings(query_db, target_db, request, purpose, may_embed_target)
    if plan.target and purpose != "align":
        if options.predict.similarity or options.predict.predictor:
            find_predictor(plan.target.encoder, options.predict)
        check_scores(plan.target.encoder, plan.scoring, options, scores)
    if options.workflow.num_iterations > 1 and plan.scoring != "codes":
        raise PlmdbError("--num-iterations needs a calibrated embedding and --scoring codes")
    return plan


def plan_backwards(forward: EmbeddingPlan, options: SearchOptions) -> EmbeddingPlan:
    """The search in the other direction with the same models, once `forward` has been run."""
    assert forward.query_db
    assert forward.target
    encoder = forward.target.encoder
    aligner = forward.on_demand or encoder
    request = Request(
        encoder.model, encoder.representation, options.embedding.precision, forward.scoring, aligner.model
    )
    query_db, target_db = Holdings.open(forward.target_db.path), Holdings.open(forward.query_db.path)
    return plan_embeddings(query_db, target_db, request, "search", may_embed_target=False)


def _usable_index(embedding: Embedding, options: SearchOptions) -> Index | None:
    """Unless the options ask for what it cannot give."""
    its_similarity = None if embedding.encoder.is_calibrated else "cosine"
    is_exhaustive = options.prefilter.probes == 0 or options.prefilter.candidates == "all"
    return None if is_exhaustive or options.predict.similarity not in (None, its_similarity) else Index.find(embedding)


def _domains(sequences: Sequences, options: PrefilterOptions) -> Domains | None:
    return None if options.candidates == "vectors" else Domains.find(sequences)


def _pipeline(plan: EmbeddingPlan, embeddings: Embeddings, options: SearchOptions, prefilters: bool) -> Pipeline:
    sequences, embedding = plan.target_db.sequences, embeddings.target
    if options.resources.db_load_mode in (1, 3):
        sequences.layer.touch()
        if embedding:
            embedding.layer.touch()
    index = _usable_index(embedding, options) if embedding and prefilters else None
    proteins = options.align.db_size or len(sequences)
    size = DatabaseSize(len(sequences.residues) * proteins // len(sequences), proteins)
    target = Target(sequences, size, embedding, _domains(sequences, options.prefilter), index)
    pipeline = Pipeline(target, options, plan.scoring, embeddings.cache)
    if options.align.evalue is None and plan.scoring in ("codes", "blosum62"):
        log.info("Reporting hits up to E = %g, the default for %s proteins", pipeline.evalue, f"{proteins:,}")
    return pipeline


def prepare_target(plan: EmbeddingPlan, options: SearchOptions, workers: Workers) -> Pipeline:
    """For queries that `embed_queries` will make."""
    return _pipeline(plan, run_plan(plan, options.resources, workers), options, prefilters=True)


def prepare_search(
    plan: EmbeddingPlan,
    options: SearchOptions,
    workers: Workers,
    *,
    prefilters: bool = True,
    others: Iterable[Path] = (),
) -> tuple[Queries, Pipeline]:
    """Embed what the plan says. The databases `others` may hold some of the proteins."""
    assert plan.query_db
    sequences, domains = plan.query_db.sequences, _domains(plan.query_db.sequences, options.prefilter)
    embeddings = run_plan(plan, options.resources, workers, others)
    coded = (embeddings.coded_query or embeddings.query) if plan.scoring == "codes" else None
    return Queries(sequences, embeddings.query, coded, domains), _pipeline(plan, embeddings, options, prefilters)


def embed_queries(sequences: Sequences, pipeline: Pipeline, workers: Workers) -> Queries:
    """In memory, and as the pipeline needs them."""
    options, cache = pipeline.options, pipeline.cache
    embedder = Embedder(pipeline.target.encoder, Detail(options.embedding.precision), options.resources.gpu)
    embedding = embedder.in_memory(sequences, workers)
    if pipeline.scoring != "codes":
        return Queries(sequences, embedding)
    needs_other_codes = cache and not cache.embedder.encoder.same_as(embedder.encoder)
    return Queries(
        sequences, embedding, cache.embedder.in_memory(sequences, workers) if cache and needs_other_codes else embedding
    )
