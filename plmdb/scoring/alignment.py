"""Align one query with many targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scoring_matrices import ScoringMatrix

from plmdb.kernels.bounds import are_within
from plmdb.kernels.dynamic import FORBIDDEN, Rules, StripedQuery, score_targets, stripe_query
from plmdb.kernels.paths import ColumnScoring
from plmdb.kernels.products import aligned_zeros
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, SPAN_CELLS, TARGET_ONLY, canvas, count_columns, trace_targets
from plmdb.options import Mode
from plmdb.storage.checked import frozen, readable, spans

MASKED = ord("@")  # the letter before A; it pairs with nothing


class Residues(NamedTuple):
    """Proteins back to back: ASCII letters, and int8 codes that may have no columns."""

    letters: NDArray[Any]
    codes: NDArray[np.int8]

    @classmethod
    def plain(cls, letters: NDArray[Any]) -> "Residues":
        return cls(letters, np.zeros((len(letters), 0), np.int8))

    def part(self, start: int, stop: int) -> "Residues":
        return Residues(self.letters[start:stop], self.codes[start:stop])

    def reversed(self) -> "Residues":
        return Residues(self.letters[::-1].copy(), self.codes[::-1].copy())


class Proteins(NamedTuple):
    """Some of the proteins that lie in `residues`."""

    residues: Residues
    starts: NDArray[Any]
    lengths: NDArray[Any]

    @classmethod
    def one(cls, residues: Residues) -> "Proteins":
        return cls(residues, np.zeros(1, np.int64), np.array([len(residues.letters)]))

    def take(self, chosen: NDArray[Any]) -> "Proteins":
        return Proteins(self.residues, self.starts[chosen], self.lengths[chosen])

    def loaded(self) -> "Proteins":
        """As the kernels take them: checked, read-only, and within their arrays."""
        starts, lengths = np.asarray(self.starts, np.int64), np.asarray(self.lengths, np.int64)
        letters, codes = self.residues
        if not are_within(starts, lengths, min(len(letters), len(codes))):
            raise ValueError("a protein is empty, or lies outside its arrays")
        if not (isinstance(letters, np.ndarray) and isinstance(codes, np.ndarray)):
            letters, codes = readable(starts, starts + lengths, letters, codes)
        return Proteins(Residues(frozen(letters), frozen(codes)), starts, lengths)

    def without_codes(self) -> "Proteins":
        return self._replace(residues=Residues.plain(self.residues.letters))


class Paths(NamedTuple):
    """Alignments of one query, as the kernels write them."""

    rows: NDArray[np.int64]  # the first six columns of `Traces`
    steps: NDArray[np.uint32]

    @classmethod
    def join(cls, parts: Sequence["Paths"]) -> "Paths":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: NDArray[Any]) -> "Paths":
        counts = self.rows[:, -1]
        return Paths(self.rows[chosen], self.steps[spans((counts.cumsum() - counts)[chosen], counts[chosen])])


NO_PATHS = Paths(np.zeros((0, 6), np.int64), np.zeros(0, np.uint32))


class Traces(NamedTuple):
    """Columns with one row per alignment. Positions are 0-based, and ends exclusive."""

    score: NDArray[np.int64]
    query_start: NDArray[np.int64]
    query_end: NDArray[np.int64]
    target_start: NDArray[np.int64]
    target_end: NDArray[np.int64]
    step_count: NDArray[np.int64]
    pairs: NDArray[np.int64]
    identities: NDArray[np.int64]
    gap_opens: NDArray[np.int64]
    steps: NDArray[np.uint32]  # all backtraces, back to back

    def paired_positions(self, query_origin: int, target_origins: NDArray[Any]) -> tuple[NDArray[np.int64], ...]:
        """For every aligned pair of residues: its alignment, its query residue and its target residue."""
        operations = np.repeat(self.steps & 3, self.steps >> 2)
        queries = spans(query_origin + self.query_start, self.query_end - self.query_start)
        targets = spans(target_origins + self.target_start, self.target_end - self.target_start)
        return (
            np.repeat(np.arange(len(self.pairs)), self.pairs),
            queries[operations[operations != TARGET_ONLY] == PAIR],
            targets[operations[operations != QUERY_ONLY] == PAIR],
        )


@cache
def blosum62() -> NDArray[np.int32]:
    """BLOSUM62 indexed by letter - MASKED. J, O and U score as X."""
    matrix = ScoringMatrix.from_name("BLOSUM62")
    letters = [chr(MASKED + i) for i in range(27)]
    order = [matrix.alphabet.index(c if c in matrix.alphabet else "X") for c in letters]
    return np.array(list(matrix), np.int32)[np.ix_(order, order)]


@dataclass(frozen=True)
class Scoring:
    """A pair scores the product of its codes + blosum_weight * BLOSUM62 - shift."""

    blosum_weight: int
    shift: int
    gap_open: int
    gap_extend: int

    def rules(self, mode: Mode) -> Rules:
        leading = (0, 0) if mode == "local" else (self.gap_open, self.gap_extend)
        return Rules(self.gap_open, self.gap_extend, *leading, mode == "local")

    @cached_property
    def _table(self) -> NDArray[np.int32]:
        table = self.blosum_weight * blosum62() - self.shift
        table[0] = table[:, 0] = FORBIDDEN
        return table

    def profile(self, letters: NDArray[Any]) -> NDArray[np.int32]:
        """What a pair scores besides the product, as [target letter - MASKED, query position]."""
        return self._table.take(letters - MASKED, axis=1, mode="clip")

    def by_column(self, query: Residues, profile: NDArray[np.int32] | None = None) -> ColumnScoring:
        profile = self.profile(query.letters) if profile is None else profile
        return ColumnScoring(frozen(query.codes), profile, self.gap_open, self.gap_extend)

    def aligner(self, query: Residues, mode: Mode = "local", profile: NDArray[np.int32] | None = None) -> "Aligner":
        profile = self.profile(query.letters) if profile is None else profile
        return Aligner(stripe_query(query.codes, profile, MASKED), self.rules(mode), query.letters)


BLOSUM62 = Scoring(blosum_weight=1, shift=0, gap_open=12, gap_extend=1)  # BLAST's 11 + n


@dataclass(frozen=True)
class Aligner:
    """Holds its own working memory, so it serves one thread."""

    query: StripedQuery
    rules: Rules
    letters: NDArray[Any]

    def _arguments(self, targets: Residues, starts: NDArray[Any], lengths: NDArray[Any]) -> tuple[Any, ...]:
        (letters, codes), starts, lengths = Proteins(targets, starts, lengths).loaded()
        if targets.codes.shape != (len(targets.letters), self.query.codes.shape[1]):
            raise ValueError("the targets' codes do not fit the query's")
        return self.query, self.rules, codes, letters, starts, lengths

    def scores(self, targets: Residues, starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
        scores = np.empty(len(starts), np.int64)
        column = aligned_zeros(len(self.query.gaps), np.int32)
        score_targets(*self._arguments(targets, starts, lengths), column, scores)
        return scores

    def paths(
        self,
        targets: Residues,
        starts: NDArray[Any],
        lengths: NDArray[Any],
        span_cells: int = SPAN_CELLS,
        shifts: Any = 0,
    ) -> Paths:
        """Every pair of residues scores its target's value in `shifts` less."""
        *_, lengths = arguments = self._arguments(targets, starts, lengths)
        rows, shifts = np.zeros((len(lengths), 6), np.int64), np.full(len(lengths), shifts)
        steps = np.empty(int((lengths + self.query.length).sum()), np.uint32)
        trace_targets(*arguments, shifts, canvas(self.query, int(lengths.max(initial=1)), span_cells), steps, rows)
        return Paths(rows, steps[: rows[:, -1].sum()].copy())

    def traces(
        self, targets: Residues, starts: NDArray[Any], lengths: NDArray[Any], span_cells: int = SPAN_CELLS
    ) -> Traces:
        return with_counts(*self.paths(targets, starts, lengths, span_cells), self.letters, targets.letters, starts)


def with_counts(
    rows: NDArray[np.int64], steps: NDArray[np.uint32], query: NDArray[Any], targets: NDArray[Any], starts: NDArray[Any]
) -> Traces:
    counts = np.zeros((len(rows), 3), np.int64)
    (targets,) = readable(starts + rows[:, 3], starts + rows[:, 4], targets)
    count_columns(frozen(query), targets, np.array(starts, np.int64), rows, steps, counts)
    return Traces._make([*rows.T, *counts.T, steps])
