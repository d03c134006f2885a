import logging
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import Detail, Embedding
from plmdb.embedding.importing import import_embedding
from plmdb.embedding.layers import write_embedding
from plmdb.embedding.plan import Holdings, LayerPlan, Request, plan_layer
from plmdb.embedding.representatives import remove_segments
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.registry import find_model
from plmdb.errors import UsageError
from plmdb.keywords import EmbeddbKeywords, spelled_out
from plmdb.options import EmbeddingOptions, Resources, StrPath
from plmdb.readers.clusters import clusters_digest
from plmdb.searching.families import with_members_of
from plmdb.storage.layer import intact_layer
from plmdb.writers.files import refuse_overwrite
from plmdb.writers.vectors import check_export_name, export_vectors

log = logging.getLogger(__name__)


def _plan(
    holdings: Holdings,
    options: EmbeddingOptions,
    detail: Detail,
    like: StrPath | None,
    calibration: StrPath | None,
    exports: bool,
) -> LayerPlan:
    template = Holdings.open(like) if like else None
    request = Request.of(options, [holdings, template or holdings])
    if exports and holdings.embeddings and not (like or calibration):  # any layer that is there will do
        plan = plan_layer(holdings, request, detail._replace(codes=False), None, None)
        if plan.stored:
            return plan
    return plan_layer(holdings, request if like else request.with_defaults(), detail, template, calibration)


def _has_other_clusters(stored: Embedding, clusters: StrPath, holdings: Holdings) -> bool:
    return bool(stored.segments and stored.segments.clusters != clusters_digest(clusters, holdings.sequences))


@spelled_out
def embeddb(
    database: StrPath,
    *,
    like: StrPath | None = None,
    calibration: StrPath | None = None,
    clusters: StrPath | None = None,
    no_codes: bool = False,
    store_residues: bool = False,
    source: StrPath | None = None,
    export: StrPath | None = None,
    **keywords: Unpack[EmbeddbKeywords],
) -> None:
    """Add an embedding layer. With `like`, embed as the queries of that database must be."""
    options, resources = EmbeddingOptions.of(keywords), Resources.of(keywords)
    holdings = Holdings.open(database, skip_damaged=True)
    if sum(map(bool, (like, calibration, source))) > 1:
        raise UsageError("--like, --calibration and --from exclude each other")
    if options.query_model and not like:
        raise UsageError("--query-model is for searches, or goes with --like; here, give --model")
    if source and (resources.shard or resources.scheduler):
        raise UsageError("--from goes with neither --shard nor --scheduler")
    if no_codes and (source or store_residues or options.representation == "mean"):
        raise UsageError("--no-codes is for a calibrated embedding; last-layer means have no codes")
    if store_residues:
        if options.representation == "calibrated" or calibration:
            raise UsageError("--store-residues goes with --representation mean")
        options = replace(options, representation="mean")
    if keywords.get("preset") == "fast":
        log.info("%s: --preset fast searches a target as it is, so there is nothing to embed", database)
        return
    if clusters:
        if options.representatives is False or source:
            raise UsageError("--clusters goes with neither --representatives 0 nor --from")
        options = replace(options, representatives=True)
    if export and options.representatives:
        raise UsageError("--export writes a vector for every protein, so it does not go with representatives")
    if export or (like and options.representatives is None):  # queries never borrow
        options = replace(options, representatives=False)
    if export:
        check_export_name(Path(export))
        refuse_overwrite(export, database, source or database)
    if resources.db_load_mode in (1, 3):
        holdings.sequences.layer.touch()
    detail = Detail(options.precision, not no_codes, store_residues)
    with resources.workers().working() as workers:
        if source:
            if not options.model:
                raise UsageError("--from needs --model, the model that made the vectors: prott5 for UniProt's")
            plan = LayerPlan.making(holdings, Encoder(find_model(options.model)), detail)
            embedding = import_embedding(plan, Path(source), resources, workers)
        else:
            plan = _plan(holdings, options, detail, like, calibration, bool(export))
            if clusters and (not plan.stored or _has_other_clusters(plan.stored, clusters, holdings)):
                plan = replace(plan, stored=None, clusters=clusters)
            # A rerun repairs damage. Each shard would read the whole layer to find that there is none.
            if plan.stored and (resources.shard or intact_layer(database, plan.name)):
                log.info("%s: already embedded with %s", database, plan.encoder)
                embedding = plan.stored
                remove_segments(database, plan)  # if a run was killed at its very end
            else:
                sources = [*Embedding.readable(like), *all_candidates(like)] if like else []
                embedding = write_embedding(plan, resources, workers, sources)
        with_members_of(holdings.sequences, embedding, resources, workers, repairs=True)
    if export and embedding:
        export_vectors(Path(export), len(holdings.sequences), holdings.sequences.id, embedding.whole)
