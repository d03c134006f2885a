"""A query, as every step takes it, whether it came from a database, a string or an iteration."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.domains import Domain, Domains
from plmdb.db.embeddings import Embedding
from plmdb.db.sequences import Sequences
from plmdb.models.heads import Floats
from plmdb.models.significance import Traits
from plmdb.scoring.alignment import Residues
from plmdb.scoring.hits import Columns, Hits
from plmdb.scoring.letters import LetterProfile
from plmdb.scoring.neighbours import Vectors
from plmdb.scoring.predicted import PredictedProfile


class CodedProtein(NamedTuple):
    """What the alignment's encoder makes of a protein."""

    residues: Residues
    vectors: Vectors
    traits: Traits


@dataclass(frozen=True)
class Query:
    """What the steps of a search do not need is None."""

    row: int  # its place among the queries
    letters: NDArray[np.uint8]
    digest: bytes
    domains: Sequence[Domain] | None = None  # None if it was not annotated
    vectors: Vectors | None = None  # for the prefilter; from the same encoder as `coded`, or from a cheaper one
    mean: Floats | None = None  # in place of `vectors`, from an encoder without a calibration
    coded: CodedProtein | None = None
    prediction: NDArray[Any] | None = None  # of a profile head

    @cached_property
    def predicted(self) -> PredictedProfile:
        assert self.prediction is not None
        return PredictedProfile.of(self.prediction, self.profile)

    @cached_property
    def profile(self) -> LetterProfile:
        return LetterProfile.of(self.letters)

    @property
    def whole(self) -> Floats:
        """The vector of the whole protein."""
        whole = self.vectors.whole(0) if self.vectors else self.mean
        assert whole is not None
        return whole


class Found(NamedTuple):
    """A query and its candidates or hits. Steps take and give batches of these."""

    query: Query
    hits: Columns


Batches = Iterable[list[Found]]


@dataclass(frozen=True)
class Queries(Sequence[Query]):
    """The proteins of a database, on disk or in memory."""

    sequences: Sequences
    embedding: Embedding | None = None
    coded: Embedding | None = None
    domains: Domains | None = None
    profiled: Embedding | None = None

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, row: int) -> Query:  # type: ignore[override]  # no slices
        start, stop = self.sequences.offsets[row], self.sequences.offsets[row + 1]
        letters, vectors, mean, coded = self.sequences.residues[start:stop], None, None, None
        if self.embedding and self.embedding.encoder.is_calibrated:
            vectors = self.embedding.vectors.part(row, row + 1)
        elif self.embedding:
            mean = self.embedding.whole(row)
        if self.coded:
            coded = CodedProtein(
                Residues(letters, self.coded.layer["codes"][start:stop]),
                vectors if vectors and self.coded is self.embedding else self.coded.vectors.part(row, row + 1),
                Traits(stop - start, *self.coded.layer["traits"][row]),
            )
        domains = self.domains[row] if self.domains else None
        prediction = self.profiled.layer["profiles"][start:stop] if self.profiled else None
        return Query(row, letters, self.sequences.digests[row], domains, vectors, mean, coded, prediction)

    def with_hits(self, stored: Iterable[Hits]) -> Iterator[list[Found]]:
        return ([Found(self[row], columns) for row, columns in hits.per_query()] for hits in stored)

    def fingerprints(self) -> list[str]:
        parts = self.sequences, self.embedding, self.coded, self.domains, self.profiled
        return [part.layer.fingerprint for part in parts if part]


def as_hits(batches: Batches) -> Iterator[Hits]:
    return (Hits.join(batch[0].query.row, [found.hits for found in batch]) for batch in batches)
