"""Make the layers that a plan needs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from plmdb.batching import chunks
from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import Detail, Embedding
from plmdb.db.sequences import Sequences, first_rows
from plmdb.embedding.layers import write_embedding
from plmdb.embedding.on_demand import ProteinCache
from plmdb.embedding.plan import EmbeddingPlan, LayerPlan
from plmdb.embedding.proteins import Embedder
from plmdb.errors import PlmdbError
from plmdb.options import Resources
from plmdb.parallel import Workers
from plmdb.storage.layer import Layer
from plmdb.storage.locks import locked
from plmdb.storage.writer import check_writable


class Embeddings(NamedTuple):
    """The layers of an `EmbeddingPlan`, and the cache for what it embeds on demand."""

    target: Embedding | None
    query: Embedding | None
    coded_query: Embedding | None
    profiled_query: Embedding | None
    cache: ProteinCache | None


def _overlap(first: Layer, second: Layer) -> bool:
    """Whether two layers share a sequence. The time follows the smaller one."""
    smaller, larger = sorted((first, second), key=lambda layer: len(layer["digests"]))
    digests = smaller["digests"]
    return any(first_rows(larger, digests[rows.start : rows.stop]).max() >= 0 for rows in chunks(range(len(digests))))


def _sources(databases: Iterable[Path], wanted: Sequence[Sequences], embedder: Embedder) -> list[Embedding]:
    """The layers that hold some of the wanted proteins. The others are closed, as there may be thousands."""
    found = []
    for database in databases:
        for embedding in (*Embedding.readable(database), *all_candidates(database)):
            with suppress(PlmdbError):  # what a damaged layer holds is embedded again
                if embedding.can_supply(embedder.encoder, embedder.detail) and any(
                    _overlap(embedding.layer, sequences.layer) for sequences in wanted
                ):
                    found.append(embedding)
    return found


def _check_widths(query: Embedding, target: Embedding) -> None:
    if query.whole(0).shape != target.whole(0).shape:
        raise PlmdbError(
            f"{query.layer.database} has vectors of {len(query.whole(0))} values, "
            f"but {target.layer.database} of {len(target.whole(0))}; import them with the --model that made them"
        )


def run_plan(plan: EmbeddingPlan, resources: Resources, workers: Workers, others: Iterable[Path] = ()) -> Embeddings:
    """No protein is embedded that either side holds already, or one of the databases `others`."""
    sides = [database for database in (plan.query_db, plan.target_db) if database]
    databases = list(dict.fromkeys([*others, *(side.path for side in sides)]))
    made: dict[tuple[Path, str], Embedding] = {}

    def obtain(layer: LayerPlan | None) -> Embedding | None:
        if not layer:
            return None
        database = layer.sequences.layer.database
        place = database.resolve(), layer.name  # the two sides may be one database
        if place in made and made[place].can_supply(layer.encoder, layer.detail) and not made[place].segments:
            return made[place]
        if layer.stored:
            return layer.stored
        # Shards, and searches that run at the same time, need the same embedding: one makes it, and the rest wait.
        check_writable(database)
        with locked(database, "embedding-for-searches", wait=True):
            sources = _sources(databases, [layer.sequences], Embedder(layer.encoder, layer.detail))
            written = write_embedding(layer, replace(resources, shard=None), workers, sources)
        assert written, "only a shard leaves work to others"
        made[place] = written
        return written

    # The layers with the most come first, as they may serve for the others too.
    profiled_query = obtain(plan.profiled_query)
    coded_query, target, query = obtain(plan.coded_query), obtain(plan.target), obtain(plan.query)
    if query and target:
        _check_widths(query, target)
    cache = None
    if plan.on_demand:
        has_codes = plan.scoring == "codes"
        embedder = Embedder(plan.on_demand, Detail(plan.precision, residue_states=not has_codes), resources.gpu)
        wanted = [side.sequences for side in sides]
        # Residue states take thirty times the room of codes, so they are not kept with the target.
        cache = ProteinCache(
            embedder, _sources(databases, wanted, embedder), plan.target_db.path if has_codes else None
        )
    return Embeddings(target, query, coded_query, profiled_query, cache)
