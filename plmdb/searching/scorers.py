"""What a scoring that gives E-values must offer, and the plain one: BLOSUM62."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.models.significance import bits
from plmdb.options import Mode
from plmdb.scoring.alignment import BLOSUM62, Paths, Proteins, Residues, Scoring, with_counts
from plmdb.scoring.blosum import karlin_altschul
from plmdb.scoring.hits import Columns, take
from plmdb.scoring.reporting import trace_columns
from plmdb.searching.query import Query
from plmdb.searching.target import Target

LogEvalues = NDArray[np.float64]


class Verdict(Protocol):
    """On a query's candidates."""

    @property
    def log_evalues(self) -> LogEvalues: ...

    @property
    def edges(self) -> NDArray[np.float64]:
        """The nats that each E-value owes to the sequences' ends, and that its bit score leaves out."""

    def alignments(self, places: NDArray[Any], mode: Mode) -> Columns:
        """Of the candidates at these places."""


class Scorer(Protocol):
    scoring: Scoring

    def residues(self, query: Query) -> Residues: ...

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins: ...

    def verdict(self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        """`known` holds the pairs' local scores, if a GPU has computed them."""

    def verdict_on_rest(self, query: Query, target: Target, row: NDArray[Any], masked: Sequence[Residues]) -> Verdict:
        """On what `masked` leaves of one pair."""

    def significance(self, query: Query, target: Target, log_evalues: LogEvalues, edges: Any) -> Columns:
        """The columns that follow from an E-value."""


def evalue_columns(query: Query, target: Target, log_evalues: LogEvalues, edges: Any) -> Columns:
    return {"evalue": np.exp(log_evalues), "bits": bits(log_evalues + edges, len(query.letters), target.size.residues)}


def whole_paths(count: int, length: int) -> Paths:
    """An identical sequence aligns from end to end, whatever it scores."""
    return Paths(np.tile([0, 0, length, 0, length, 1], (count, 1)), np.full(count, length << 2, np.uint32))


@dataclass(frozen=True)
class _BlosumVerdict:
    log_evalues: LogEvalues
    query: Residues
    proteins: Proteins
    is_copy: NDArray[np.bool_]

    @property
    def edges(self) -> NDArray[np.float64]:
        return np.zeros(len(self.log_evalues))

    def alignments(self, places: NDArray[Any], mode: Mode) -> Columns:
        others, copies = places[~self.is_copy[places]], places[self.is_copy[places]]
        aligner, whole = BLOSUM62.aligner(self.query, mode), whole_paths(len(copies), len(self.query.letters))
        whole.rows[:, 0] = aligner.scores(*self.proteins.take(copies))
        paths, order = Paths.join([aligner.paths(*self.proteins.take(others)), whole]), np.r_[others, copies]
        traces = with_counts(*paths, self.query.letters, self.proteins.residues.letters, self.proteins.starts[order])
        return in_order(trace_columns(traces, 1), order, places)


def in_order(columns: Columns, order: NDArray[Any], wanted: NDArray[Any]) -> Columns:
    """From hits for the places `order` to hits for the same places as `wanted` lists them."""
    sorter = order.argsort()
    return take(columns, sorter[order.searchsorted(wanted, sorter=sorter)])


class BlosumScorer:
    scoring = BLOSUM62
    significance = staticmethod(evalue_columns)

    def residues(self, query: Query) -> Residues:
        return Residues.plain(query.letters)

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins:
        return target.letters(rows)

    def verdict(self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        residues, proteins = self.residues(query), target.letters(rows)
        scores = BLOSUM62.aligner(residues).scores(*proteins) if known is None else known
        log_evalues = karlin_altschul(scores, len(query.letters), *target.size)
        return _BlosumVerdict(log_evalues, residues, proteins, target.are_copies(query, rows))

    def verdict_on_rest(self, query: Query, target: Target, row: NDArray[Any], masked: Sequence[Residues]) -> Verdict:
        proteins = Proteins.one(masked[1])
        log_evalues = karlin_altschul(BLOSUM62.aligner(masked[0]).scores(*proteins), len(query.letters), *target.size)
        return _BlosumVerdict(log_evalues, masked[0], proteins, np.zeros(1, bool))
