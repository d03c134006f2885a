"""The database that is searched. Steps name its proteins by their rows, wherever their codes are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.domains import Domains, Grouping
from plmdb.db.embeddings import Embedding
from plmdb.db.index import Index
from plmdb.db.segments import Segments
from plmdb.db.sequences import Sequences
from plmdb.encoders.encoder import Arrays, Encoder
from plmdb.kernels.loans import copy_runs
from plmdb.models.heads import Floats
from plmdb.models.significance import Traits
from plmdb.scoring.alignment import Proteins, Residues
from plmdb.scoring.neighbours import Vectors, pair_scores
from plmdb.searching.query import Query


class DatabaseSize(NamedTuple):
    """What E-values count."""

    residues: int
    proteins: int


class RowMap(NamedTuple):
    """The proteins that an embedding holds, where those are not the whole database."""

    rows: NDArray[Any]  # rising
    sequences: Sequences  # theirs, in that order


@dataclass(frozen=True)
class Target:
    sequences: Sequences
    size: DatabaseSize
    embedding: Embedding | None = None
    domains: Domains | None = None
    index: Index | None = None
    row_map: RowMap | None = None

    def __len__(self) -> int:
        return len(self.sequences)

    def excerpt(self, rows: NDArray[Any], encoder: Encoder, proteins: Sequence[Arrays]) -> "Target":
        """The same target, with these rising rows embedded as given, and no others."""
        sequences = Sequences.in_memory([self.sequences[row] for row in rows.tolist()])
        embedding = Embedding.in_memory(proteins, encoder)
        return replace(self, embedding=embedding, index=None, row_map=RowMap(rows, sequences))

    @property
    def _embedding(self) -> Embedding:
        assert self.embedding, "the plan gave this step no embedding"
        return self.embedding

    @property
    def encoder(self) -> Encoder:
        return self._embedding.encoder

    @property
    def vectors(self) -> Vectors:
        """Of every protein that is embedded; `places` says where a row's are."""
        return self._embedding.vectors

    @property
    def segments(self) -> Segments | None:
        return self.embedding.segments if self.embedding else None

    @property
    def embedded(self) -> "Target":
        """The segments as a target of their own, or else this one."""
        if not self.segments:
            return self
        return Target(self.segments, self.size, replace(self._embedding, segments=None), index=self.index)

    def clusters(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The rows of `embedded` that stand for these."""
        return self.segments.homes(rows) if self.segments else rows

    def members(self, clusters: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows that these rows of `embedded` stand for, and how many each has."""
        return self.segments.members(clusters) if self.segments else (clusters, np.ones(len(clusters), np.int64))

    def borrow(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether their codes are another sequence's."""
        if not self.segments:
            return np.zeros(len(rows), bool)
        return self.segments.digests[self.segments.homes(rows)] != self.sequences.digests[rows]

    def places(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A member has its representative's vectors."""
        return self.row_map.rows.searchsorted(rows) if self.row_map else self.clusters(rows)

    def lengths(self, rows: NDArray[Any]) -> NDArray[np.int64]:
        return self.sequences.lengths(rows)

    def letters(self, rows: NDArray[Any]) -> Proteins:
        return Proteins(Residues.plain(self.sequences.residues), self.sequences.offsets[rows], self.lengths(rows))

    def codes(self, rows: NDArray[Any]) -> Proteins:
        """With their letters."""
        if self.segments:
            (letters, _), starts, lengths = self.letters(rows).loaded()
            codes = self.segments.borrowed_codes(rows, lengths)
            places, gathered = lengths.cumsum() - lengths, np.empty(len(codes), np.uint8)
            copy_runs(letters, starts, gathered, places, lengths)
            return Proteins(Residues(gathered, codes), places, lengths)
        sequences, places = self.row_map.sequences if self.row_map else self.sequences, self.places(rows)
        residues = Residues(sequences.residues, self._embedding.layer["codes"])
        return Proteins(residues, sequences.offsets[places], sequences.lengths(places))

    def whole_vectors(self, rows: NDArray[Any]) -> Floats:
        return self._embedding.whole(self.places(rows))

    def vector_scores(self, query: Vectors, rows: NDArray[Any]) -> Floats:
        """For each row, the z-scores of the whole proteins and of their best pair of vectors."""
        return pair_scores(query, self.vectors, self.places(rows))

    def traits(self, rows: NDArray[Any]) -> Traits:
        return Traits(self.lengths(rows), *self._embedding.layer["traits"][self.places(rows)].T)

    def are_copies(self, query: Query, rows: NDArray[Any]) -> NDArray[np.bool_]:
        return self.sequences.digests[rows] == query.digest

    def _pfam_groups(self, query: Query, grouping: Grouping) -> list[NDArray[np.uint32]]:
        if not (self.domains and query.domains):
            return []
        # A shared family is a shared clan even if the two sides were given different clan tables.
        groups = [self.domains.members("family", family) for family in {domain.family for domain in query.domains}]
        if grouping == "clan":
            clans = {domain.clan for domain in query.domains if domain.clan}
            groups += [self.domains.members("clan", clan) for clan in clans]
        return [rows for rows in groups if len(rows)]

    def pfam_partners(self, query: Query, grouping: Grouping) -> NDArray[np.int64]:
        """The rows, rising, that share a clan or a family with the query."""
        return np.unique(np.concatenate([np.zeros(0, np.int64), *self._pfam_groups(query, grouping)]))

    def share_a_clan(self, query: Query, rows: NDArray[Any]) -> NDArray[np.bool_]:
        shared = np.zeros(len(rows), bool)
        for members in self._pfam_groups(query, "clan"):
            shared |= members.take(members.searchsorted(rows.astype(np.uint32)), mode="clip") == rows
        return shared

    def fingerprints(self) -> list[str]:
        return [part.layer.fingerprint for part in (self.sequences, self.embedding, self.domains, self.index) if part]
