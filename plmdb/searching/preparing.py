"""From two databases to a pipeline: plan, refuse what could only fail after hours, and then embed."""

import logging
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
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
from plmdb.options import PredictOptions, PrefilterOptions, ScoringName, SearchOptions
from plmdb.parallel import Workers
from plmdb.searching.families import with_members_of
from plmdb.searching.pipeline import PREDICTED_SCORES, Pipeline, is_by_windows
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
    encoder: Encoder | None, scoring: ScoringName | None, options: SearchOptions, scores: Collection[str]
) -> None:
    """Refuse optional columns that this search will not give. `encoder` is the target's."""
    if "probability" in scores and scoring not in ("codes", "profile"):
        raise UsageError("--format-output prob needs --scoring profile, or a calibrated embedding and --scoring codes")
    if not encoder:
        if PREDICTED_SCORES.intersection(scores) or options.predict != PredictOptions() or options.workflow.mmseqs_hits:
            raise UsageError(
                "predtm, similarity, their options and --mmseqs-hits need the target's vectors; leave out --preset fast"
            )
        return
    if "prefilter_score" in scores and (options.workflow.mmseqs_hits or not is_by_windows(encoder, options.predict)):
        raise UsageError(
            "--format-output prefscore needs a calibrated embedding, and neither --similarity nor --mmseqs-hits; "
            "use the column similarity"
        )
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
    if purpose in ("prefilter", "search") and options.prefilter.candidates == "profile":
        request = replace(request, scans_letters=True)
    may_embed_target = purpose == "search" and bool(query_db) and not options.resources.shard
    plan = plan_embeddings(query_db, target_db, request, purpose, may_embed_target)
    if purpose != "align":
        if plan.target and (options.predict.similarity or options.predict.predictor):
            find_predictor(plan.target.encoder, options.predict)
        check_scores(plan.target.encoder if plan.target else None, plan.scoring, options, scores)
    if options.workflow.num_iterations > 1 and plan.scoring not in ("codes", "profile"):
        raise PlmdbError("--num-iterations needs --preset fast, or a calibrated embedding and --scoring codes")
    return plan


def plan_backwards(forward: EmbeddingPlan, options: SearchOptions) -> EmbeddingPlan:
    """The search in the other direction with the same models, once `forward` has been run."""
    assert forward.query_db
    embedded = forward.target or forward.profiler
    assert embedded
    encoder = embedded.encoder
    aligner = forward.on_demand or encoder
    request = Request(
        encoder.model, encoder.representation, options.embedding.precision, forward.scoring, aligner.model
    )
    request = replace(request, representatives=False, scans_letters=options.prefilter.candidates == "profile")
    query_db, target_db = Holdings.open(forward.target_db.path), Holdings.open(forward.query_db.path)
    return plan_embeddings(query_db, target_db, request, "search", may_embed_target=False)


def _usable_index(embedding: Embedding, options: SearchOptions) -> Index | None:
    """Unless the options ask for what it cannot give."""
    its_similarity = None if embedding.encoder.is_calibrated else "cosine"
    is_exhaustive = options.prefilter.probes == 0 or options.prefilter.candidates == "all"
    return None if is_exhaustive or options.predict.similarity not in (None, its_similarity) else Index.find(embedding)


def _domains(sequences: Sequences, options: PrefilterOptions) -> Domains | None:
    return None if options.candidates in ("vectors", "profile") else Domains.find(sequences)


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
    pipeline = Pipeline(target, options, plan.scoring, embeddings.cache, plan.profiler)
    if options.align.evalue is None and plan.scoring not in (None, "plmalign"):
        log.info("Reporting hits up to E = %g, the default for %s proteins", pipeline.evalue, f"{proteins:,}")
    return pipeline


def _embedded(plan: EmbeddingPlan, options: SearchOptions, workers: Workers, others: Iterable[Path] = ()) -> Embeddings:
    """With profiles in place of the first sequences of alignments."""
    made, resources = run_plan(plan, options.resources, workers, others), options.resources
    made = made._replace(target=with_members_of(plan.target_db.sequences, made.target, resources, workers))
    if not plan.query_db:
        return made
    of_queries = partial(with_members_of, plan.query_db.sequences, resources=resources, workers=workers)
    return made._replace(
        query=of_queries(made.query),
        coded_query=of_queries(made.coded_query),
        profiled_query=of_queries(made.profiled_query, by_letters=True),
    )


def prepare_target(plan: EmbeddingPlan, options: SearchOptions, workers: Workers) -> Pipeline:
    """For queries that `embed_queries` will make."""
    return _pipeline(plan, _embedded(plan, options, workers), options, prefilters=True)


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
    embeddings = _embedded(plan, options, workers, others)
    coded = (embeddings.coded_query or embeddings.query) if plan.scoring == "codes" else None
    queries = Queries(sequences, embeddings.query, coded, domains, embeddings.profiled_query)
    return queries, _pipeline(plan, embeddings, options, prefilters)


def embed_queries(sequences: Sequences, pipeline: Pipeline, workers: Workers) -> Queries:
    """In memory, and as the pipeline needs them."""
    options, target, made = pipeline.options, pipeline.target, list[Embedding]()

    def embedded(encoder: Encoder, detail: Detail = Detail(options.embedding.precision)) -> Embedding:  # noqa: B008
        if not any(embedding.encoder.same_as(encoder) for embedding in made):
            made.append(Embedder(encoder, detail, options.resources.gpu).in_memory(sequences, workers))
        return next(embedding for embedding in made if embedding.encoder.same_as(encoder))

    profiled = embedded(pipeline.profiler.encoder, pipeline.profiler.detail) if pipeline.profiler else None
    embedding = coded = embedded(target.encoder) if target.embedding else None
    if pipeline.scoring == "codes" and pipeline.cache:
        coded = embedded(pipeline.cache.embedder.encoder)
    return Queries(sequences, embedding, coded if pipeline.scoring == "codes" else None, profiled=profiled)
