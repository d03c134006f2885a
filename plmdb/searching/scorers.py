"""The ways to score a query against its candidates that give E-values: residue codes and BLOSUM62."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.models.calibration import Significance
from plmdb.models.heads import CODE_NORM
from plmdb.models.significance import CLAN_LOG_ODDS, Traits, context, evidence
from plmdb.models.space import CodeSpace
from plmdb.scoring.alignment import BLOSUM62, Proteins, Residues, Scoring
from plmdb.scoring.blosum import close_homologs, karlin_altschul
from plmdb.scoring.crops import CROP, best_windows, crop_scores
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.searching.query import CodedProtein, Query
from plmdb.searching.target import DatabaseSize, Target

LogEvalues = NDArray[np.float64]
_PATH_SHIFT = 0.08  # with the scoring that ranks, a remote alignment often runs on past its domain
_CROP_SLACK = 3000  # how much worse than the cutoff a crop's E-value may be
_LETTERS_PER_MATCH = 6  # BLOSUM62 points per unit of code score; ordinary homologs reach it only as near copies


class Verdict(NamedTuple):
    """On each pair's best local alignment."""

    log_evalues: LogEvalues
    by_letters: Any = False  # whether BLOSUM62 should find the path, as the codes may skip simple stretches


class Scorer(Protocol):
    scoring: Scoring
    path_scoring: Scoring
    unit: int  # of a raw score

    def residues(self, query: Query) -> Residues: ...

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins: ...

    def verdict(self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        """`known` holds the pairs' local scores, if a GPU has computed them."""

    def further_log_evalue(
        self, query: Query, target: Target, row: NDArray[Any], score: NDArray[Any], masked: Sequence[Residues]
    ) -> LogEvalues:
        """Of a further alignment of one pair, between what `masked` leaves of the two."""


class BlosumScorer:
    scoring = path_scoring = BLOSUM62
    unit = 1

    def residues(self, query: Query) -> Residues:
        return Residues.plain(query.letters)

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins:
        return target.letters(rows)

    def verdict(self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        scores = BLOSUM62.aligner(self.residues(query)).scores(*target.letters(rows)) if known is None else known
        return Verdict(karlin_altschul(scores, len(query.letters), *target.size))

    def further_log_evalue(
        self, query: Query, target: Target, row: NDArray[Any], score: NDArray[Any], masked: Sequence[Residues]
    ) -> LogEvalues:
        return karlin_altschul(score, len(query.letters), *target.size)


class CodeScorer:
    unit = CODE_NORM**2

    def __init__(self, space: CodeSpace, significance: Significance, size: DatabaseSize, evalue: float) -> None:
        """`evalue` is the largest that will be looked at."""
        self.space, self._significance, self._size, self.scoring = space, significance, size, space.scoring
        self.path_scoring = replace(self.scoring, shift=self.scoring.shift + round(_PATH_SHIFT * self.unit))
        self._log_crop_cutoff = math.log(max(evalue, 1e-6 * size.proteins) * _CROP_SLACK)
        self._floor = significance.floor(math.log(max(evalue, 1e-300) / size.proteins))

    def residues(self, query: Query) -> Residues:
        assert query.coded
        return query.coded.residues

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins:
        return target.codes(rows)

    def _fused(
        self,
        traits: Sequence[Traits],
        scores: NDArray[Any],
        vector_scores: Any,
        bonus: Any = 0,
        longest: float = math.inf,
    ) -> LogEvalues:
        around = context(*(side._replace(length=np.minimum(side.length, longest)) for side in traits))
        log_odds = self._significance.pair_model(evidence(scores / self.unit, vector_scores), around) + bonus
        return self._significance.tail(log_odds) + math.log(self._size.proteins)

    def _crop_log_evalues(
        self, query: CodedProtein, target: Target, rows: NDArray[Any], vector_scores: Any
    ) -> LogEvalues:
        """As if the crops were whole proteins."""
        places = best_windows(query.vectors, target.vectors, target.places(rows))
        scores = crop_scores(self.scoring, self.space.window, query.residues, target.codes(rows), *places)
        return self._fused((query.traits, target.traits(rows)), scores, vector_scores, longest=CROP)

    def verdict(self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None) -> Verdict:
        """Pairs whose vectors or crops leave no hope of a reported E-value are not aligned, and get an infinite one."""
        assert query.coded
        shares_clan, vector_scores = target.share_a_clan(query, rows), target.vector_scores(query.coded.vectors, rows)
        proteins = target.codes(rows)
        seeds = SeedMatcher.of_one(query.letters).scores(proteins.residues.letters, proteins.starts, proteins.lengths)
        # Chance segments grow with the logarithm of the cells.
        cells = len(query.letters) * proteins.lengths
        exempt = (seeds[:, 0] >= SEEDED + 3 * np.log(cells / CROP**2).clip(0)) | target.are_copies(query, rows)
        is_hopeful = vector_scores[:, 1] >= self._floor
        large = np.flatnonzero(is_hopeful & ~exempt & ~shares_clan & (cells > 3 * CROP**2))
        if len(large) and self._log_crop_cutoff < math.log(self._size.proteins / 10):
            crop_log_evalues = self._crop_log_evalues(query.coded, target, rows[large], vector_scores[large])
            is_hopeful[large] = crop_log_evalues <= self._log_crop_cutoff
        hopeful = np.flatnonzero(is_hopeful | shares_clan | exempt)
        scores, log_evalues = np.zeros(len(rows), np.int64), np.full(len(rows), np.inf)
        if known is None:
            scores[hopeful] = self.scoring.aligner(query.coded.residues).scores(*proteins.take(hopeful))
        else:
            scores[hopeful] = known[hopeful]
        traits, bonus = (query.coded.traits, target.traits(rows[hopeful])), CLAN_LOG_ODDS * shares_clan[hopeful]
        log_evalues[hopeful] = self._fused(traits, scores[hopeful], vector_scores[hopeful], bonus)

        near, by_letters = np.flatnonzero(exempt), np.zeros(len(rows), bool)
        if not len(near):
            return Verdict(log_evalues, by_letters)
        # Far from significance, the letters' E-value would only add noise to the order.
        to_beat = np.minimum(log_evalues[near], 0)
        letter_scores, close = close_homologs(query.letters, proteins.take(near), *self._size, to_beat)
        wins = close < to_beat
        log_evalues[near[wins]] = close[wins]
        by_letters[near] = wins & (letter_scores > _LETTERS_PER_MATCH * scores[near] / self.unit)
        return Verdict(log_evalues, by_letters)

    def further_log_evalue(
        self, query: Query, target: Target, row: NDArray[Any], score: NDArray[Any], masked: Sequence[Residues]
    ) -> LogEvalues:
        assert query.coded
        # The vectors may owe their score to the first alignment, so they count in proportion.
        share = score / self.scoring.aligner(query.coded.residues).scores(*target.codes(row)).clip(1)
        vector_scores = target.vector_scores(query.coded.vectors, row) * share
        _, close = close_homologs(masked[0].letters, Proteins.one(masked[1]), *self._size, np.inf)
        return np.minimum(self._fused((query.coded.traits, target.traits(row)), score, vector_scores), close)
