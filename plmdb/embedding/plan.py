"""Decide which embeddings a command uses, and which it must make. Nothing here writes, locks or embeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import Detail, Embedding, embedding_name
from plmdb.db.sequences import Sequences
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.files import Model
from plmdb.encoders.registry import (
    REGISTRY,
    find_model,
    identified,
    is_esm1b,
    profile_model_of,
    same_model,
    shipped_calibration,
    unique_name,
)
from plmdb.errors import PlmdbError, UsageError
from plmdb.options import DEFAULT_MODEL, AlignOptions, EmbeddingOptions, Precision, Representation, ScoringName, StrPath

Purpose = Literal["prefilter", "predict", "align", "search"]


@dataclass(frozen=True)
class Holdings:
    """A database, and the embeddings that it has."""

    sequences: Sequences
    embeddings: Sequence[Embedding]  # stale ones too
    candidates: Sequence[Embedding]
    is_scratch: bool = False  # made from FASTA by a workflow, so the options, not its old layers, decide

    @classmethod
    def open(cls, database: StrPath, *, is_scratch: bool = False, skip_damaged: bool = False) -> "Holdings":
        sequences = Sequences.open(database)
        embeddings = list(Embedding.readable(database)) if skip_damaged else Embedding.all_of(database)
        return cls(sequences, embeddings, all_candidates(database), is_scratch)

    @property
    def path(self) -> Path:
        return self.sequences.layer.database

    @property
    def current(self) -> list[Embedding]:
        return [embedding for embedding in self.embeddings if embedding.belongs_to(self.sequences)]

    @property
    def encoders(self) -> list[Encoder]:
        return [embedding.encoder for embedding in (*self.embeddings, *self.candidates)]


@dataclass(frozen=True)
class Request:
    """What the options ask for, with their models looked up."""

    model: Model | None = None
    representation: Representation | None = None
    precision: Precision = "fast"
    scoring: ScoringName | None = None
    align_model: Model | None = None
    representatives: bool | None = None
    query_model: Model | None = None
    scans_letters: bool = False  # the prefilter goes by profiles, and not by vectors

    def accepts(self, embedding: Embedding) -> bool:
        return self.representatives is not False or not embedding.segments

    @classmethod
    def of(
        cls, options: EmbeddingOptions, databases: Sequence[Holdings], align: AlignOptions | None = None
    ) -> "Request":
        known = [*REGISTRY.values(), *(encoder.model for database in databases for encoder in database.encoders)]

        def looked_up(text: str | None) -> Model | None:
            """Only its weights tell what an unknown Hugging Face id is, so they are downloaded."""
            model = find_model(text) if text else None
            return identified(model) if model and not any(same_model(model, other) for other in known) else model

        scoring, align_model = (align.scoring, looked_up(align.align_model)) if align else (None, None)
        return cls(
            looked_up(options.model),
            options.representation,
            options.precision,
            scoring,
            align_model,
            options.representatives,
            looked_up(options.query_model),
        )

    def with_defaults(self) -> "Request":
        """What a new layer would be, where that is certain."""
        model = self.model or REGISTRY[DEFAULT_MODEL]
        usual: Representation | None = "calibrated" if shipped_calibration(model) else None
        return replace(self, model=model, representation=self.representation or usual)


def same_kind(first: Encoder, second: Encoder) -> bool:
    """A database holds one layer for each model and representation."""
    return same_model(first.model, second.model) and first.representation == second.representation


@dataclass(frozen=True)
class LayerPlan:
    """An embedding of a whole database."""

    sequences: Sequences
    name: str
    encoder: Encoder
    detail: Detail
    stored: Embedding | None = None  # if it is there already
    representatives: bool | None = False  # None: if that saves enough
    clusters: StrPath | None = None

    @classmethod
    def keeping(cls, database: Holdings, stored: Embedding, model: Model | None) -> "LayerPlan":
        encoder = stored.encoder.with_weights_from(model)
        return cls(
            database.sequences,
            stored.layer.name,
            encoder,
            stored.detail,
            replace(stored, encoder=encoder),
            bool(stored.segments),
        )

    @classmethod
    def making(
        cls, database: Holdings, encoder: Encoder, detail: Detail, representatives: bool | None = False
    ) -> "LayerPlan":
        """It replaces the layer of the same kind, and never that of another model with the same name."""
        taken = {embedding.layer.name: embedding for embedding in database.embeddings}
        name = embedding_name(encoder.model.name, encoder)
        has_codes = encoder.is_calibrated and detail.codes
        if name in taken:
            name = embedding_name(unique_name(encoder.model), encoder)
        for earlier_name, earlier in taken.items():
            if same_kind(earlier.encoder, encoder):
                name = earlier_name
                if representatives is None and earlier.segments and has_codes:  # added proteins follow the others
                    representatives = True
        if representatives and not has_codes:
            raise UsageError("members borrow residue codes, so representatives need a calibrated embedding with codes")
        detail = detail._replace(codes=detail.codes or not encoder.is_calibrated)
        return cls(database.sequences, name, encoder, detail, representatives=has_codes and representatives)


class QueryEmbedders(NamedTuple):
    """What embeds the queries for each use. Often one serves all."""

    for_target: Embedder | None  # to be compared with the target's layer
    for_candidates: Embedder | None  # with codes like those of the candidates that are embedded on demand
    for_profiles: Embedder | None


@dataclass(frozen=True)
class EmbeddingPlan:
    """All that a search step embeds. A layer that it does not need is None."""

    query_db: Holdings | None  # None for queries that are embedded in memory as they come
    target_db: Holdings
    precision: Precision
    scoring: ScoringName | None
    target: LayerPlan | None
    query: LayerPlan | None
    on_demand: Encoder | None  # embeds the candidates, where the target's layer cannot serve the scoring
    coded_query: LayerPlan | None
    profiled_query: LayerPlan | None
    query_embedders: QueryEmbedders


def _choose(embeddings: Sequence[Embedding], request: Request) -> Embedding | None:
    """The layer that is asked for. Left open, a calibrated one and the default model come first."""
    fitting = [
        embedding
        for embedding in embeddings
        if request.representation in (None, embedding.encoder.representation)
        and (not request.model or same_model(request.model, embedding.encoder.model))
    ]
    fitting = [embedding for embedding in fitting if embedding.encoder.is_calibrated] or fitting
    default = REGISTRY[DEFAULT_MODEL]
    fitting = [embedding for embedding in fitting if same_model(embedding.encoder.model, default)] or fitting
    if len(fitting) > 1:
        names = " and ".join(f"{embedding.encoder} from {embedding.encoder.model.source}" for embedding in fitting)
        raise PlmdbError(f"{fitting[0].layer.database}: is embedded with {names}; choose one with --model")
    return fitting[0] if fitting else None


def _not_embedded(database: Holdings, stale: Embedding | None, request: Request) -> PlmdbError:
    asked = {"model": request.model and request.model.name, "representation": request.representation}
    flags = " ".join(f"--{name} {value}" for name, value in asked.items() if value)
    problem = f"not embedded with {flags}" if flags else "not embedded"
    if stale and stale.belongs_to(database.sequences):
        return PlmdbError(
            f"{database.path}: only its representatives are embedded; run plmdb embeddb --representatives 0 on it"
        )
    if stale:
        problem = "its embedding belongs to earlier sequences"
    return PlmdbError(f"{database.path}: {problem}; run plmdb embeddb on it")


def stored_embedding(database: Holdings, options: EmbeddingOptions) -> Embedding:
    """For work that embeds nothing."""
    request = Request.of(options, [database])
    embedding = _choose(database.embeddings, request)
    if not (embedding and embedding.belongs_to(database.sequences) and request.accepts(embedding)):
        raise _not_embedded(database, embedding, request)
    return embedding


def _teacher_of(encoder: Encoder) -> Model | None:
    teaching = encoder.calibration.teaching if encoder.is_calibrated else None
    return find_model(teaching.teacher) if teaching else None


def _query_encoder(target: Encoder, request: Request, databases: Sequence[Holdings]) -> Encoder:
    """Queries are few, so those of a student's target get its teacher, unless another model is asked for."""
    model = request.query_model or _teacher_of(target)
    if not model or same_model(model, target.model):
        return target.with_weights_from(model)
    earlier = [encoder for database in databases for encoder in database.encoders if same_model(encoder.model, model)]
    for encoder in (*earlier, Encoder.new(model, None)):
        if encoder.comparable_with(target):
            return encoder.with_weights_from(model)
    raise UsageError(
        f"queries of {model.name} cannot be compared with targets of {target}, as the two share no code space; "
        "give a student of one of them, or the target's model, as --query-model"
    )


def plan_layer(
    database: Holdings, request: Request, detail: Detail, like: Holdings | None, calibration: StrPath | None
) -> LayerPlan:
    """For `embeddb`. What was embedded before keeps its calibration, though the package's may have changed."""
    template = None
    if like:
        template = _choose(like.embeddings, request) or (
            _choose(like.candidates[:1], request) if request.model else None
        )
        if not template:
            raise PlmdbError(f"{like.path}: has no such embedding; run plmdb embeddb on it first")
    elif not calibration:
        template = _choose(database.embeddings, request) or _choose(database.candidates[:1], request)
    if template:
        encoder = template.encoder.with_weights_from(request.model)
        if like:
            encoder = _query_encoder(encoder, request, [like, database])
    else:
        encoder = Encoder.new(request.model or REGISTRY[DEFAULT_MODEL], request.representation, calibration)
    for embedding in database.current:
        if embedding.can_supply(encoder, detail) and request.accepts(embedding):
            return LayerPlan.keeping(database, embedding, request.model)
    return LayerPlan.making(database, encoder, detail, request.representatives)


def _plan_target(
    query_db: Holdings | None, target_db: Holdings, request: Request, is_workflow: bool, may_embed: bool
) -> LayerPlan:
    if target_db.is_scratch:
        request = request.with_defaults()
    stored = None
    if query_db and not (is_workflow or request.model):  # a single step takes what both sides have
        shared = [
            embedding
            for embedding in target_db.embeddings
            if any(embedding.encoder.comparable_with(other.encoder) for other in query_db.embeddings)
        ]
        stored = _choose(shared, request)
    stored = stored or _choose(target_db.embeddings, request)
    model = stored.encoder.model if stored else request.model or REGISTRY[DEFAULT_MODEL]
    detail = Detail(request.precision, codes=_aligns_with(model, request))
    is_usable = stored and stored.belongs_to(target_db.sequences) and request.accepts(stored)
    if stored and is_usable and (not target_db.is_scratch or stored.detail.covers(detail)):
        return LayerPlan.keeping(target_db, stored, request.model)
    if not may_embed:
        raise _not_embedded(target_db, stored, request)
    if not stored:
        return LayerPlan.making(target_db, Encoder.new(model, request.representation), detail, request.representatives)
    if not target_db.is_scratch:
        detail = stored.detail._replace(precision=request.precision)
    return LayerPlan.making(target_db, stored.encoder.with_weights_from(request.model), detail, request.representatives)


def _aligns_with(model: Model, request: Request) -> bool:
    """False if another model is asked to give the codes."""
    return request.scoring not in (None, "codes") or not request.align_model or same_model(request.align_model, model)


def _plan_query(
    query_db: Holdings | None, target_db: Holdings, embedder: Embedder | None, may_add: bool
) -> LayerPlan | None:
    """A layer of the embedder's model, in its code space."""
    if not (query_db and embedder):
        return None
    encoder, detail = embedder.encoder, embedder.detail
    comparable = [embedding for embedding in query_db.current if embedding.encoder.comparable_with(encoder)]
    least = detail if query_db.is_scratch else detail._replace(precision="fast")
    for embedding in comparable:
        borrows = bool(embedding.segments)  # which a query never does
        if same_model(embedding.encoder.model, encoder.model) and embedding.detail.covers(least) and not borrows:
            return LayerPlan.keeping(query_db, embedding, encoder.model)
    if any(embedding.detail.precision == "float32" for embedding in comparable if not query_db.is_scratch):
        detail = detail._replace(precision="float32")  # adding to a layer must not make it worse
    plan = LayerPlan.making(query_db, encoder, detail)
    would_replace = any(embedding.layer.name == plan.name for embedding in query_db.current)
    if not comparable and ((would_replace and not query_db.is_scratch) or (query_db.current and not may_add)):
        present = ", ".join(str(embedding.encoder) for embedding in query_db.current)
        if would_replace:
            present = f"another calibration or version of {encoder}"
        raise PlmdbError(
            f"{query_db.path} is embedded with {present}, but {target_db.path} needs {encoder}; "
            f"run plmdb embeddb {query_db.path} --like {target_db.path}"
        )
    return plan


def _codes_on_demand(target: LayerPlan | None, databases: Sequence[Holdings], request: Request) -> Encoder | None:
    """What embeds the candidates, or None if the target's own layer is aligned."""
    is_as_asked = target and target.encoder.is_calibrated and _aligns_with(target.encoder.model, request)
    if target and target.detail.codes and (is_as_asked or not request.align_model):
        return None
    model = request.align_model or (None if target else request.model) or REGISTRY[DEFAULT_MODEL]
    return _calibrated(model, databases)


def _calibrated(model: Model, databases: Sequence[Holdings]) -> Encoder:
    earlier = [encoder for database in databases for encoder in database.encoders]
    for encoder in earlier:  # what was embedded before keeps its calibration
        if encoder.is_calibrated and same_model(encoder.model, model):
            return encoder.with_weights_from(model)
    return Encoder.new(model, "calibrated")


def _states_on_demand(target: LayerPlan | None, target_db: Holdings, request: Request) -> Encoder:
    """For PLMAlign. The paper searches with ESM-1b and aligns with ProtT5; any other model does both."""
    if request.align_model:
        return Encoder(request.align_model)
    model = request.model
    if not model and (layer := target or _choose(target_db.embeddings, request)):
        model = layer.encoder.model
    return Encoder(model if model and not is_esm1b(model) else REGISTRY["prott5"])


def _profiler(request: Request, target: LayerPlan | None, databases: Sequence[Holdings]) -> Embedder:
    model = request.model or (target.encoder.model if target else REGISTRY[DEFAULT_MODEL])
    model = request.query_model or _teacher_of(Encoder.new(model, None)) or model
    detail = Detail(request.precision, profiles=profile_model_of(model).head.digest)
    return Embedder(_calibrated(model, databases), detail)


def plan_embeddings(
    query_db: Holdings | None, target_db: Holdings, request: Request, purpose: Purpose, may_embed_target: bool
) -> EmbeddingPlan:
    """A single step refuses sides that were embedded differently. A whole search adds what is missing."""
    is_workflow, aligns = purpose == "search", purpose in ("align", "search")
    if query_db and query_db.path.samefile(target_db.path):  # a query never borrows
        request = replace(request, representatives=False)
    may_use_codes = aligns and request.scoring in (None, "codes")
    # `align` can embed just the candidates of a target that has no embedding.
    is_calibrated = request.with_defaults().representation == "calibrated"
    compares_vectors = purpose != "align" and not request.scans_letters
    needs_vectors = compares_vectors or (may_use_codes and (target_db.embeddings or not is_calibrated))
    target = _plan_target(query_db, target_db, request, is_workflow, may_embed_target) if needs_vectors else None

    scoring, on_demand = request.scoring if aligns else None, None
    if scoring == "plmalign":
        on_demand = _states_on_demand(target, target_db, request)
    elif may_use_codes:
        on_demand = _codes_on_demand(target, [target_db, query_db or target_db], request)
        scoring = "codes" if on_demand or (target and target.encoder.is_calibrated) else "blosum62"
        if target and request.scoring == "codes" != scoring:
            raise PlmdbError(
                f"--scoring codes needs a calibrated embedding, and {target.encoder} is not one; use --scoring blosum62"
            )

    sides = [target_db, query_db or target_db]
    for_target = for_candidates = for_profiles = None
    if target:
        detail = Detail(request.precision, codes=target.detail.codes and _aligns_with(target.encoder.model, request))
        for_target = Embedder(_query_encoder(target.encoder, request, sides), detail)
    if on_demand and scoring == "codes":
        for_candidates = Embedder(_query_encoder(on_demand, request, sides), Detail(request.precision))
    if request.scans_letters or scoring == "profile":
        # The queries' layer keeps its calibration, unless it must match the target's.
        for_profiles = _profiler(request, target, sides if may_use_codes else sides[::-1])
    return EmbeddingPlan(
        query_db,
        target_db,
        request.precision,
        scoring,
        target,
        _plan_query(query_db, target_db, for_target, may_add=is_workflow or bool(request.model or request.query_model)),
        on_demand,
        _plan_query(query_db, target_db, for_candidates, may_add=True),
        _plan_query(query_db, target_db, for_profiles, may_add=True),
        QueryEmbedders(for_target, for_candidates, for_profiles),
    )
