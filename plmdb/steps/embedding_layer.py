"""Write a database's embedding layer, embedding each distinct sequence that no other layer holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.db.candidates import all_candidates, remove_candidates
from plmdb.db.draft import Draft
from plmdb.db.embeddings import Arrays, Detail, Embedding, EmbeddingWriter, Recipe, find_lenders
from plmdb.db.layer import Layer, fingerprint, open_layer
from plmdb.db.sequences import Sequences, first_rows
from plmdb.errors import PlmdbError
from plmdb.models.catalogue import identified
from plmdb.options import Options
from plmdb.parallel import chunks
from plmdb.scratch import spooled
from plmdb.steps import jobs
from plmdb.steps.embed import embed_rows, load_model


class Imported(NamedTuple):
    digest: str  # of the file
    has_row: NDArray[np.bool_]
    read: Callable[[int], Arrays]


class _Source(NamedTuple):
    row: int
    first_copy: int  # the first row with the same sequence
    lender: tuple[Embedding, int] | None
    is_imported: bool

    @property
    def is_new(self) -> bool:
        return self.first_copy == self.row and not (self.lender or self.is_imported)


def usable_donors(present: Iterable[Embedding], recipe: Recipe, detail: Detail) -> list[Embedding]:
    return [
        donor for donor in present if donor.proteins and donor.recipe.agrees_with(recipe) and donor.suffices(detail)
    ]


def bytes_needed(recipe: Recipe, detail: Detail, residues: int, proteins: int, width: int = 0) -> float:
    """`width` is that of a mean."""
    if not recipe.calibration_file:
        return proteins * (32 + 4 * width) + residues * 2 * width * detail.residue_states
    heads = recipe.calibration.heads
    vectors = max(proteins, 2 * residues / heads.vectors.window)
    return proteins * 48 + vectors * (heads.vectors.width + 4) + residues * heads.codes.width * detail.codes


@dataclass(frozen=True)
class _EmbeddingJob(jobs.Job):
    """A part holds only the new proteins of its rows, and lends them to the final layer."""

    recipe: Recipe
    detail: Detail
    donors: list[Embedding]
    imported: Imported | None

    def _mean_width(self) -> int:
        if self.donors:
            return len(self.donors[0].whole(0))
        if self.imported:
            return int(self.imported.read(int(self.imported.has_row.argmax()))["means"].shape[1])
        return load_model(self.recipe, self.options)[0].width

    def disk(self, rows: range) -> float:
        residues = int(self.sequences.offsets[rows.stop] - self.sequences.offsets[rows.start])
        width = 0 if self.recipe.calibration_file else self._mean_width()
        return bytes_needed(self.recipe, self.detail, residues, len(rows), width)

    def _sources(self, rows: range, donors: Sequence[Embedding]) -> Iterator[_Source]:
        for run in chunks(rows):
            digests = self.sequences.digests[run.start : run.stop]
            imported = self.imported.has_row[run.start : run.stop].tolist() if self.imported else [False] * len(run)
            firsts = first_rows(self.sequences.layer, digests)
            if ((firsts < 0) | (firsts > run)).any():
                raise self.sequences.layer.damaged("its digests are out of order")
            yield from map(_Source, run, firsts.tolist(), find_lenders(donors, digests), imported)

    def _known(self, source: _Source, writer: EmbeddingWriter, length: int) -> Arrays:
        if self.imported and source.is_imported:
            return self.imported.read(source.row)
        if not source.lender:
            return writer.protein(source.first_copy)
        with suppress(PlmdbError):  # where the lender is damaged, the protein is embedded again
            return source.lender[0].protein(source.lender[1], length)
        (arrays,) = embed_rows(self.sequences, np.array([source.row]), self.recipe, self.options, True)
        return arrays

    def append(self, draft: Draft, rows: range, part: Layer | None, first: int) -> None:
        writer, is_part = EmbeddingWriter(draft, self.recipe, self.detail), draft.name != self.name
        donors = [*self.donors, *usable_donors([Embedding.of(part)] if part else [], self.recipe, self.detail)]
        per_run = ([source.row for source in self._sources(run, donors) if source.is_new] for run in chunks(rows))
        new = spooled(map(np.array, per_run), np.int64, draft.folder)
        with closing(embed_rows(self.sequences, new, self.recipe, self.options, self.detail.residue_states)) as fresh:
            for source in self._sources(rows, donors):
                if source.is_new or not is_part:
                    length = int(self.sequences.lengths(source.row))
                    arrays = next(fresh) if source.is_new else self._known(source, writer, length)
                    writer.add(self.sequences.digests[source.row], length, arrays)
                    draft.reached(row=source.row + 1)

    def finish(self, draft: Draft) -> dict[str, Any]:
        content = self.sequences.content if draft.name == self.name else ""
        return EmbeddingWriter(draft, self.recipe, self.detail).finish(
            content, self.imported.digest if self.imported else ""
        )


def write_embedding(
    sequences: Sequences,
    recipe: Recipe,
    detail: Detail,
    options: Options,
    others: Sequence[Embedding] = (),
    imported: Imported | None = None,
) -> Embedding | None:
    """Add the layer unless it is there; None if other shards have yet to end.

    What `others`, the database's old layer or its kept candidates hold is copied.
    """
    database, name = options.shared_path(sequences.layer.database), recipe.layer_name
    detail = detail._replace(codes=detail.codes or not recipe.calibration_file)
    present = [*others, *Embedding.readable(database, [name]), *all_candidates(database)]
    donors = usable_donors(present, recipe, detail)
    calibration = xxhash.xxh3_128_hexdigest(recipe.calibration_file)
    made_from = sequences.content, recipe.model.weights or recipe.model.name, calibration, imported and imported.digest
    if imported and not imported.has_row.all():
        recipe = replace(recipe, model=identified(recipe.model))
    job = _EmbeddingJob(
        database, name, fingerprint(made_from, detail), sequences, options, recipe, detail, donors, imported
    )
    if not jobs.run(job):
        return None
    written = Embedding.of(open_layer(sequences.layer.database, name))
    remove_candidates(database, written)
    return written
