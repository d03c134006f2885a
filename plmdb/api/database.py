"""Read a database from Python."""

import numpy as np
from numpy.typing import NDArray

from plmdb.db.domains import Domain, Domains
from plmdb.db.embeddings import Embedding
from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import Holdings, stored_embedding
from plmdb.options import EmbeddingOptions, Representation, StrPath
from plmdb.readers.text import to_bytes, to_text
from plmdb.scoring.neighbours import Vectors


class Database:
    """A sequence database, read-only. A protein is named by its id or by its row."""

    def __init__(self, path: StrPath) -> None:
        self._sequences = Sequences.open(path)

    def __len__(self) -> int:
        return len(self._sequences)

    def _row(self, protein: str | int) -> int:
        row = self._sequences.row(to_bytes(protein)) if isinstance(protein, str) else range(len(self))[protein]
        if row is None:
            raise KeyError(protein)
        return row

    def __getitem__(self, protein: str | int) -> str:
        return self._sequences[self._row(protein)].decode()

    def ids(self) -> list[str]:
        return [to_text(self._sequences.id(row)) for row in range(len(self))]

    def header(self, protein: str | int) -> str:
        return to_text(self._sequences.header(self._row(protein)))

    def domains(self, protein: str | int) -> list[Domain]:
        annotations = Domains.find(self._sequences)
        return annotations[self._row(protein)] if annotations else []

    def _embedding(self, model: str | None, representation: Representation) -> Embedding:
        holdings = Holdings(self._sequences, Embedding.all_of(self._sequences.layer.database), [])
        return stored_embedding(holdings, EmbeddingOptions(model, representation, representatives=False))

    def vectors(self, model: str | None = None) -> Vectors:
        """The mapped int8 `values`, their `scales` and `offsets`; `.whole(rows)` gives floats."""
        vectors = self._embedding(model=model, representation="calibrated").vectors
        return Vectors._make(map(np.asarray, vectors))

    def means(self, model: str | None = None) -> NDArray[np.float32]:
        """The mapped last-layer means, one row for each protein."""
        return self._embedding(model=model, representation="mean").layer["means"][:]
