"""Align with PLMAlign, on full residue embeddings that are stored or computed for the candidates."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.embeddings import Embedding, Recipe
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.exchange.identifiers import some_of
from plmdb.models.catalogue import Model, find_model
from plmdb.options import Options
from plmdb.parallel import ordered_map
from plmdb.scoring.alignment import Traces
from plmdb.scoring.hits import COLUMN_TYPES, Columns, Hits, concatenate, take
from plmdb.scoring.plmalign import MOST_CELLS, plmalign, widened
from plmdb.steps.embed import embed_rows
from plmdb.steps.reporting import pair_columns, passes_filters, trace_columns
from plmdb.steps.sides import Sides, choose_embedding

_NO_TRACES = {name: np.zeros(0, COLUMN_TYPES[name]) for name in ("raw_score", *Traces._fields[1:])}


def _model(sides: Sides) -> Model:
    """The paper searches with ESM-1b and aligns with ProtT5. Any other model does both."""
    options = sides.options
    if name := options.align_model or options.model:
        model = find_model(name)
    else:
        stored = sides.target.chosen or choose_embedding(
            Embedding.all_of(sides.target.sequences.layer.database), options
        )
        model = stored.recipe.model if stored else find_model("prott5")
    return find_model("prott5") if model.name == "esm1b" and not options.align_model else model


class _ResidueStates:
    """Each protein is embedded once, and kept in a scratch file rather than in memory."""

    def __init__(self, model: Model, options: Options) -> None:
        self._recipe, self._options = Recipe(model), options
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[bytes, tuple[int, tuple[int, ...]]] = {}
        self._stored: dict[Sequences, Embedding | None] = {}

    def close(self) -> None:
        self._file.close()

    def prepare(self, sequences: Sequences, rows: NDArray[Any]) -> None:
        if sequences not in self._stored:
            present = [e for e in Embedding.all_of(sequences.layer.database) if e.detail.residue_states]
            fitting = (e for e in present if e.belongs_to(sequences) and e.recipe.agrees_with(self._recipe))
            self._stored[sequences] = next(fitting, None)
        if self._stored[sequences]:
            return
        missing = {sequences.digests[row]: row for row in rows if sequences.digests[row] not in self._places}
        embedded = embed_rows(
            sequences, np.array(list(missing.values()), int), self._recipe, self._options, keep_residues=True
        )
        for digest, arrays in zip(missing, embedded, strict=True):
            self._places[digest] = self._file.tell(), arrays["residue_states"].shape
            self._file.write(arrays["residue_states"].data)
        self._file.flush()

    def of(self, sequences: Sequences, row: int) -> NDArray[np.float32]:
        if stored := self._stored[sequences]:
            return widened(stored.protein(row)["residue_states"])
        offset, shape = self._places[sequences.digests[row]]
        return widened(
            np.frombuffer(os.pread(self._file.fileno(), 2 * math.prod(shape), offset), np.float16).reshape(shape)
        )


def plmalign_hits(sides: Sides, batches: Iterable[Hits]) -> Iterator[Hits]:
    """The method has no E-value: the column is NaN, and `bits` holds its score."""
    queries, targets, options = sides.query.sequences, sides.target.sequences, sides.options

    def align(job: tuple[int, Columns]) -> Columns:
        query, candidates = job[0], pair_columns(job[1])
        rows, letters = candidates["target"], queries.letters(query)
        own = states.of(queries, query) if len(rows) else np.zeros((0, 0), np.float32)
        parts = [_NO_TRACES]
        for row in rows:
            other = states.of(targets, row)
            if len(letters) * len(other) > MOST_CELLS or own.shape[1] != other.shape[1]:
                raise PlmdbError(
                    f"{some_of([queries.id(query), targets.id(row)])}: PLMAlign needs one width and at most "
                    f"{MOST_CELLS:,} pairs of residues, not {own.shape} and {other.shape}; use another --scoring"
                )
            score, traces = plmalign(own, other, letters, targets.letters(row), options.mode)
            parts.append(trace_columns(traces, 1) | {"raw_score": np.array([score])})
        hits = candidates | concatenate(parts)
        hits |= {"bits": hits["raw_score"], "evalue": np.full(len(rows), np.nan)}
        order = np.lexsort((rows, -hits["bits"], ~sides.identical(query, rows)))
        passing = passes_filters(hits, len(letters), targets.lengths(rows), options)
        return take(hits, order[passing[order]][: options.max_accept])

    with closing(_ResidueStates(_model(sides), options)) as states:
        for hits in batches:
            states.prepare(queries, np.unique(hits.queries))
            states.prepare(targets, np.unique(hits.columns["target"]))
            yield Hits.join(hits.first_query, list(ordered_map(align, hits.per_query(), options.threads)))
