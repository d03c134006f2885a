"""The ways to score a query against its candidates that give E-values: residue codes and BLOSUM62."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.models.representation import CODE_NORM
from plmdb.scoring.alignment import BLOSUM62, Aligner, Residues, Scoring
from plmdb.scoring.blosum import close_homologs, karlin_altschul
from plmdb.scoring.crops import CROP, crop_scores
from plmdb.scoring.neighbours import Vectors, pair_scores
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.scoring.significance import CLAN_LOG_ODDS, context, evidence
from plmdb.steps.sides import Sides

LogEvalues = NDArray[np.float64]
_PATH_SHIFT = 0.08  # with the scoring that ranks, a remote alignment often runs on past its domain
_CROP_SLACK = 3000  # how much worse than the cutoff a crop's E-value may be
_LETTERS_PER_MATCH = 6  # BLOSUM62 points per unit of code score; ordinary homologs reach it only as near copies


class Probe(NamedTuple):
    """What is searched with: a query, or its profile after an iteration."""

    row: int
    residues: Residues
    aligner: Aligner  # local
    vectors: Vectors | None = None
    traits: Any = None


class Verdict(NamedTuple):
    """On each pair's best local alignment."""

    log_evalues: LogEvalues
    by_letters: Any = False  # whether BLOSUM62 should find the path, as the codes may skip simple stretches


class Scorer(Protocol):
    queries: Residues
    targets: Residues
    scoring: Scoring
    path_scoring: Scoring
    unit: int  # of a raw score

    def probe(self, query: int) -> Probe: ...

    def verdict(self, probe: Probe, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        """`known` holds the pairs' local scores, if a GPU has computed them."""

    def further_log_evalue(
        self, probe: Probe, row: NDArray[Any], score: NDArray[Any], masked: Sequence[Residues]
    ) -> LogEvalues:
        """Of a further alignment of one pair, between what `masked` leaves of the two."""


def _scores(sides: Sides, scorer: Scorer, probe: Probe, rows: NDArray[Any]) -> NDArray[np.int64]:
    sequences = sides.target.sequences
    return probe.aligner.scores(scorer.targets, sequences.offsets[rows], sequences.lengths(rows))


class BlosumScorer:
    unit = 1

    def __init__(self, sides: Sides) -> None:
        self._sides, self.targets = sides, Residues.plain(sides.target.sequences.residues)
        self.queries = Residues.plain(sides.query.sequences.residues)
        self.scoring = self.path_scoring = BLOSUM62

    def probe(self, query: int) -> Probe:
        residues = self.queries.part(*self._sides.query.sequences.offsets[query : query + 2])
        return Probe(query, residues, BLOSUM62.aligner(residues))

    def verdict(self, probe: Probe, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        scores = _scores(self._sides, self, probe, rows) if known is None else known
        return Verdict(self._log_evalues(probe, scores))

    def further_log_evalue(
        self, probe: Probe, row: NDArray[Any], score: NDArray[Any], masked: Sequence[Residues]
    ) -> LogEvalues:
        return self._log_evalues(probe, score)

    def _log_evalues(self, probe: Probe, scores: NDArray[Any]) -> LogEvalues:
        return karlin_altschul(scores, len(probe.residues.letters), *self._sides.target.size)


class CodeScorer:
    unit = CODE_NORM**2

    def __init__(self, sides: Sides, evalue: float) -> None:
        """`evalue` is the largest that will be looked at."""
        self._sides, self._calibration, self.targets = sides, sides.recipe.calibration, sides.target.coded
        self.scoring, self.queries = self._calibration.heads.scoring, sides.query.coded
        self.path_scoring = replace(self.scoring, shift=self.scoring.shift + round(_PATH_SHIFT * self.unit))
        _, proteins = self._size = sides.target.size
        self._log_crop_cutoff = math.log(max(evalue, 1e-6 * proteins) * _CROP_SLACK)
        self._floor = self._calibration.significance.floor(math.log(max(evalue, 1e-300) / proteins))

    def probe(self, query: int) -> Probe:
        side = self._sides.query
        residues = self.queries.part(*side.sequences.offsets[query : query + 2])
        vectors = side.embedding.vectors.part(query, query + 1)
        return Probe(query, residues, self.scoring.aligner(residues), vectors, side.traits(query))

    def _fused(
        self,
        probe: Probe,
        rows: NDArray[Any],
        scores: NDArray[Any],
        vector_scores: Any,
        bonus: Any = 0,
        longest: float = math.inf,
    ) -> LogEvalues:
        target, significance = self._sides.target, self._calibration.significance
        sides = (probe.traits, target.traits(rows))
        around = context(*(side._replace(length=np.minimum(side.length, longest)) for side in sides))
        log_odds = significance.pair_model(evidence(scores / self.unit, vector_scores), around) + bonus
        return significance.tail(log_odds) + math.log(self._size[1])

    def _crop_log_evalues(self, probe: Probe, rows: NDArray[Any], vector_scores: Any) -> LogEvalues:
        """As if the crops were whole proteins."""
        assert probe.vectors
        target, window = self._sides.target, self._calibration.heads.vectors.window
        own, theirs = (probe.residues, probe.vectors), (self.targets, target.embedding.vectors)
        scores = crop_scores(self.scoring, window, own, theirs, rows, target.sequences.offsets)
        return self._fused(probe, rows, scores, vector_scores, longest=CROP)

    def verdict(self, probe: Probe, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        """Pairs whose vectors or crops leave no hope of a reported E-value are not aligned, and get an infinite one."""
        assert probe.vectors
        query, target, shares_clan = self._sides.query, self._sides.target, np.zeros(len(rows), bool)
        if query.domains and self._sides.options.candidates != "vectors":
            shares_clan = target.shares_clan(query.domains[probe.row], rows)
        vector_scores = pair_scores(probe.vectors, target.embedding.vectors, rows)
        sequences = target.sequences
        starts, lengths, letters = sequences.offsets[rows], sequences.lengths(rows), probe.residues.letters
        seeds = SeedMatcher(letters, np.array([0, len(letters)])).scores(sequences.residues, starts, lengths)
        # Chance segments grow with the logarithm of the cells.
        cells = len(letters) * lengths
        exempt = (seeds[:, 0] >= SEEDED + 3 * np.log(cells / CROP**2).clip(0)) | self._sides.identical(probe.row, rows)
        is_hopeful = vector_scores[:, 1] >= self._floor
        large = np.flatnonzero(is_hopeful & ~exempt & ~shares_clan & (cells > 3 * CROP**2))
        if len(large) and self._log_crop_cutoff < math.log(self._size[1] / 10):
            is_hopeful[large] = (
                self._crop_log_evalues(probe, rows[large], vector_scores[large]) <= self._log_crop_cutoff
            )
        hopeful = np.flatnonzero(is_hopeful | shares_clan | exempt)
        scores, log_evalues = np.zeros(len(rows), np.int64), np.full(len(rows), np.inf)
        scores[hopeful] = _scores(self._sides, self, probe, rows[hopeful]) if known is None else known[hopeful]
        bonus = CLAN_LOG_ODDS * shares_clan[hopeful]
        log_evalues[hopeful] = self._fused(probe, rows[hopeful], scores[hopeful], vector_scores[hopeful], bonus)

        near, by_letters = np.flatnonzero(exempt), np.zeros(len(rows), bool)
        if not len(near):
            return Verdict(log_evalues, by_letters)
        letter_scores, close = close_homologs(
            letters, sequences.residues, starts[near], lengths[near], *self._size, np.minimum(log_evalues[near], 0)
        )
        # Far from significance, the letters' E-value would only add noise to the order.
        wins = close < np.minimum(log_evalues[near], 0)
        log_evalues[near[wins]] = close[wins]
        by_letters[near] = wins & (letter_scores > _LETTERS_PER_MATCH * scores[near] / self.unit)
        return Verdict(log_evalues, by_letters)

    def further_log_evalue(
        self, probe: Probe, row: NDArray[Any], score: NDArray[Any], masked: Sequence[Residues]
    ) -> LogEvalues:
        assert probe.vectors
        # The vectors may owe their score to the first alignment, so they count in proportion.
        share = score / _scores(self._sides, self, probe, row).clip(1)
        vector_scores = pair_scores(probe.vectors, self._sides.target.embedding.vectors, row) * share
        query, target = (side.letters for side in masked)
        _, close = close_homologs(query, target, np.array([0]), np.array([len(target)]), *self._size, np.inf)
        return np.minimum(self._fused(probe, row, score, vector_scores), close)
