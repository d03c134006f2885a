"""Write a database's embedding layer, embedding each distinct sequence that no other layer holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.db import segments
from plmdb.db.candidates import all_candidates, remove_candidates
from plmdb.db.embeddings import Detail, Embedding, EmbeddingWriter, StoredProtein, find_stored
from plmdb.db.segments import Segments
from plmdb.db.sequences import Sequences, first_rows
from plmdb.embedding.plan import LayerPlan
from plmdb.embedding.proteins import Embedder
from plmdb.embedding.representatives import choose_segments, remove_segments
from plmdb.encoders.encoder import Arrays, Encoder
from plmdb.encoders.registry import identified, registered, same_model
from plmdb.errors import PlmdbError
from plmdb.options import Resources
from plmdb.parallel import Workers
from plmdb.storage.digests import fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.jobs import Job, Part, run_job
from plmdb.storage.layer import open_layer
from plmdb.storage.scratch import spooled


class Imported(NamedTuple):
    digest: str  # of the file
    has_row: NDArray[np.bool_]
    read: Callable[[int], Arrays]


class _Origin(NamedTuple):
    """Where a row's arrays come from."""

    row: int
    first_copy: int  # the first row with the same sequence
    stored: StoredProtein | None
    is_imported: bool

    @property
    def is_new(self) -> bool:
        return self.first_copy == self.row and not (self.stored or self.is_imported)


def _usable(layers: Iterable[Embedding], encoder: Encoder, detail: Detail) -> list[Embedding]:
    return [layer for layer in layers if layer.proteins and layer.can_supply(encoder, detail)]


@dataclass(frozen=True)
class _EmbeddingJob(Job):
    """A part holds only the new proteins of its rows, and the final layer copies them from it."""

    sequences: Sequences
    embedder: Embedder
    sources: list[Embedding]
    imported: Imported | None
    content: str  # of the database, whose segments `sequences` may be

    @property
    def offsets(self) -> NDArray[Any]:
        return self.sequences.offsets

    def disk(self, rows: range) -> float:
        width = len(self.sources[0].whole(0)) if self.sources else 0
        if self.imported:
            width = self.imported.read(int(self.imported.has_row.argmax()))["means"].shape[1]
        return self.embedder.bytes_needed(int(self.offsets[rows.stop] - self.offsets[rows.start]), len(rows), width)

    def _origins(self, rows: range, sources: Sequence[Embedding]) -> Iterator[_Origin]:
        for run in chunks(rows):
            digests = self.sequences.digests[run.start : run.stop]
            imported = self.imported.has_row[run.start : run.stop].tolist() if self.imported else [False] * len(run)
            firsts = first_rows(self.sequences.layer, digests)
            if ((firsts < 0) | (firsts > run)).any():
                raise self.sequences.layer.damaged("its digests are out of order")
            yield from map(_Origin, run, firsts.tolist(), find_stored(sources, digests), imported)

    def _copied(self, origin: _Origin, writer: EmbeddingWriter, length: int, workers: Workers) -> Arrays:
        if self.imported and origin.is_imported:
            return self.imported.read(origin.row)
        if not origin.stored:
            return writer.protein(origin.first_copy)
        with suppress(PlmdbError):  # where the source is damaged, the protein is embedded again
            return origin.stored.embedding.protein(origin.stored.row, length)
        (arrays,) = self.embedder.embed(self.sequences, np.array([origin.row]), workers)
        return arrays

    def _writer(self, draft: Draft) -> EmbeddingWriter:
        return EmbeddingWriter(draft, self.embedder.encoder, self.embedder.detail)

    def append(self, draft: Draft, rows: range, part: Part | None, workers: Workers) -> None:
        encoder, is_part = self.embedder.encoder, draft.name != self.name
        if any(
            not same_model(layer.encoder.model, encoder.model)
            for layer in Embedding.readable(self.database, [self.name])
        ):
            raise PlmdbError(
                f"{self.database}: another model has just taken the name {self.name}; run the command again"
            )
        writer, sources = self._writer(draft), self.sources
        if part:
            sources = sources + _usable([Embedding.of(part.layer)], encoder, self.embedder.detail)
        per_run = ([origin.row for origin in self._origins(run, sources) if origin.is_new] for run in chunks(rows))
        new_rows = spooled(map(np.array, per_run), np.int64, draft.folder)
        with closing(self.embedder.embed(self.sequences, new_rows, workers)) as embedded:
            for origin in self._origins(rows, sources):
                if origin.is_new or not is_part:
                    length = int(self.sequences.lengths(origin.row))
                    arrays = next(embedded) if origin.is_new else self._copied(origin, writer, length, workers)
                    writer.add(self.sequences.digests[origin.row], length, arrays)
                    draft.reached(row=origin.row + 1)

    def finish(self, draft: Draft) -> dict[str, Any]:
        is_whole, source = draft.name == self.name, self.sequences.layer
        facts = self._writer(draft).finish(
            self.content if is_whole else "", self.imported.digest if self.imported else ""
        )
        if is_whole and isinstance(self.sequences, Segments):
            for name in segments.ARRAYS:
                for rows in chunks(range(len(source[name]))):
                    draft.append(name, source[name][rows.start : rows.stop])
            facts |= {key: source.manifest[key] for key in segments.FACTS}
        return facts


def write_embedding(
    plan: LayerPlan,
    resources: Resources,
    workers: Workers,
    sources: Sequence[Embedding] = (),
    imported: Imported | None = None,
) -> Embedding | None:
    """Add the layer unless it is there; None if other shards have yet to end.

    What `sources`, the database's old layer or its kept candidates hold is copied.
    """
    sequences, encoder = plan.sequences, plan.encoder
    database = resources.shared_path(sequences.layer.database)
    sources = _usable(
        [*sources, *Embedding.readable(database, [plan.name]), *all_candidates(database)], encoder, plan.detail
    )
    is_all_imported = imported and imported.has_row.all()
    if not is_all_imported and (imported or not sources):
        encoder = replace(encoder, model=identified(encoder.model))
    model = plan.encoder.model
    weights = model.weights if registered(model) else model.weights + model.inputs
    calibration = xxhash.xxh3_128_hexdigest(encoder.calibration_file)
    identity = fingerprint(
        (sequences.content, weights or model.source, calibration, imported and imported.digest), plan.detail
    )
    if chosen := choose_segments(database, plan, sources, workers):
        identity = fingerprint(identity, chosen.content, chosen.clusters)
    embedder = Embedder(encoder, plan.detail, resources.gpu)
    job = _EmbeddingJob(
        database, plan.name, identity, resources, chosen or sequences, embedder, sources, imported, sequences.content
    )
    if not run_job(job, workers):
        return None
    remove_segments(database, plan)
    written = Embedding.of(open_layer(sequences.layer.database, plan.name), encoder.model)
    remove_candidates(database, written)
    return written
