"""From two databases to a pipeline: plan, refuse what could only fail after hours, and then embed."""

import logging
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from plmdb.db.coordinates import required_coordinates
from plmdb.db.domains import Domains
from plmdb.db.embeddings import Embedding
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
    if aligning and aligning.scoring == "tmalign":
        if not query_db:
            raise UsageError("--scoring tmalign needs the queries' structures; give their files to easy-search")
        for side in (query_db, target_db):
            required_coordinates(side.sequences, "--scoring tmalign")
        if purpose == "search":  # it realigns the hits of the usual scoring
            aligning = replace(aligning, scoring="profile" if options.prefilter.candidates == "profile" else None)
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
    for_target, for_candidates, for_profiles = forward.query_embedders
    embedder = for_target or for_profiles
    assert embedder
    # Each side keeps its model, so nothing is embedded twice where the target's is a student.
    request = Request(
        embedder.encoder.model,
        embedder.encoder.representation,
        options.embedding.precision,
        forward.scoring,
        forward.on_demand.model if forward.on_demand else embedder.encoder.model,
        representatives=False,
        query_model=forward.target.encoder.model if forward.target and not (for_candidates or for_profiles) else None,
        scans_letters=options.prefilter.candidates == "profile",
    )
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
    pipeline = Pipeline(target, options, plan.scoring, embeddings.cache, plan.query_embedders.for_profiles)
    if options.align.evalue is None and plan.scoring not in (None, "plmalign", "tmalign"):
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


def embed_queries(sequences: Sequences, plan: EmbeddingPlan, gpu: bool | None, workers: Workers) -> Queries:
    """In memory, and once with each encoder."""
    made: list[Embedding] = []

    def embedded(embedder: Embedder | None) -> Embedding | None:
        if not embedder:
            return None
        for embedding in made:
            if embedding.encoder.same_as(embedder.encoder):
                return embedding
        made.append(replace(embedder, gpu=gpu).in_memory(sequences, workers))
        return made[-1]

    profiled = embedded(plan.query_embedders.for_profiles)  # first, as it holds all that the others do
    embedding, coded = embedded(plan.query_embedders.for_target), embedded(plan.query_embedders.for_candidates)
    return Queries(sequences, embedding, (coded or embedding) if plan.scoring == "codes" else None, profiled=profiled)


def warm_up(plan: EmbeddingPlan, pipeline: Pipeline, workers: Workers) -> None:
    """Load the models and the kernels now, but embed no candidates."""
    queries = embed_queries(Sequences.in_memory([b"M"], [b"query"]), plan, pipeline.options.resources.gpu, workers)
    if not (plan.on_demand or pipeline.options.workflow.mmseqs_hits):
        list(pipeline.search(queries, range(1), workers))
