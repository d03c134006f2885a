"""The default scoring: vectors, codes and letters together.

Each kind of evidence costs more than the last, so a pair is dropped once it has no hope of a reported E-value.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.db.segments import SEGMENT
from plmdb.encoders.encoder import Encoder
from plmdb.models.calibration import first_look_between
from plmdb.models.significance import CLAN_LOG_ODDS, Traits, context, evidence
from plmdb.models.statistics import LogChances, Statistics, statistics_for
from plmdb.options import Mode
from plmdb.scoring.alignment import MASKED, NO_PATHS, Paths, Proteins, Residues
from plmdb.scoring.crops import CROP, best_windows, crop_scores
from plmdb.scoring.decoding import Decoded
from plmdb.scoring.hits import Columns
from plmdb.scoring.reporting import trace_columns
from plmdb.searching.comparison import UNIT, Comparison
from plmdb.searching.judging import CLOSE, judge, letter_chances, needs_letters
from plmdb.searching.query import CodedProtein, Query
from plmdb.searching.scorers import LogEvalues, evalue_columns, in_order, whole_paths
from plmdb.searching.target import DatabaseSize, Target

_CROP_SLACK = 3000  # how much worse than the cutoff a crop's E-value may be
_PATH_SLACK = 2.5  # nats that the path's evidence may add
_QUIET_WEIGHT = 0.6  # below this mean weight of a protein's residues, the model makes little of it
_MEMBER_SLACK = 2.5  # nats that a member may gain over the segment that it borrows from
_LEAST_SHARE = 0.8  # of a segment's path, for a member to take it over
_PAIRS_AT_ONCE = 1024  # whose codes may have to be gathered
_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class CodeVerdict:
    """It begins with the fields of a `Judgement`."""

    log_evalues: LogEvalues
    edges: NDArray[np.float64]
    by_letters: NDArray[np.bool_]
    is_anchored: NDArray[np.bool_]
    comparison: Comparison
    proteins: Callable[[NDArray[Any]], Proteins]  # at some places, with their codes
    is_copy: NDArray[np.bool_]
    borrows: NDArray[np.bool_]
    traced: NDArray[np.int64] = field(default_factory=lambda: _NONE)  # the rising places that have `code_paths`
    code_paths: Paths = NO_PATHS

    def extended_like(self, other: "CodeVerdict") -> "CodeVerdict":
        """Able to align the further candidates that `other` has after these."""
        return replace(other, comparison=self.comparison, traced=self.traced, code_paths=self.code_paths)

    def _code_paths(self, places: NDArray[Any]) -> Paths:
        at = self.traced.searchsorted(places)
        if len(self.traced) and np.array_equal(self.traced.take(at, mode="clip"), places):
            return self.code_paths.take(at)
        return self.comparison.code_paths(self.proteins(places))

    def alignments(self, places: NDArray[Any], mode: Mode) -> Columns:
        comparison, is_copy, by_letters = self.comparison, self.is_copy[places], self.by_letters[places]
        copies, lettered, coded = places[is_copy], places[~is_copy & by_letters], places[~is_copy & ~by_letters]
        length = comparison.length
        parts = [Decoded(whole_paths(len(copies), length), np.full(len(copies) * length, 255, np.uint8))]
        embedded, borrowing = lettered[~self.borrows[lettered]], lettered[self.borrows[lettered]]
        if len(embedded):
            parts.append(comparison.by_letters(self.proteins(embedded), mode))
        if len(borrowing):  # borrowed codes may be out of step where the letters are not
            parts.append(comparison.by_letters(self.proteins(borrowing).without_codes(), mode))
        if len(coded) and mode == "global":
            parts.append(comparison.global_by_codes(self.proteins(coded)))
        elif len(coded):
            anchored, free = coded[self.is_anchored[coded]], coded[~self.is_anchored[coded]]
            paths, coded = [self._code_paths(free)], np.concatenate([free, anchored])
            if len(anchored):
                paths.append(comparison.anchored(self.proteins(anchored), self._code_paths(anchored)))
            parts.append(comparison.local_by_codes(self.proteins(coded), Paths.join(paths)))
        order = np.concatenate([copies, embedded, borrowing, coded])
        traces = comparison.traces(self.proteins(order), Paths.join([part.paths for part in parts]))
        columns = trace_columns(traces, UNIT)
        if mode == "local":
            columns["confidence"] = np.concatenate([part.confidence for part in parts])
        return in_order(columns, order, places)


class _FirstLook(NamedTuple):
    """At the pairs that are left by then."""

    places: NDArray[np.int64]
    log_chances: LogChances
    scores: NDArray[np.int64]
    vector_scores: NDArray[np.float32]

    def where(self, keep: NDArray[Any]) -> "_FirstLook":
        return _FirstLook._make(column[keep] for column in self)


_NO_LOOK = _FirstLook(_NONE, np.zeros(0), _NONE, np.zeros((0, 2), np.float32))


class _Pairs(NamedTuple):
    """Of one query."""

    rows: NDArray[Any]
    is_sure_of_a_look: NDArray[np.bool_]
    shares_clan: NDArray[np.bool_]
    known: NDArray[Any] | None = None


class CodeScorer:
    def __init__(self, query_encoder: Encoder, target_encoder: Encoder, size: DatabaseSize, evalue: float) -> None:
        """`evalue` is the largest that will be looked at."""
        self.space, self.scoring = target_encoder.space, target_encoder.space.scoring
        self._first_look, self._size = first_look_between(query_encoder.calibration, target_encoder.calibration), size
        self._models = query_encoder.model.name, target_encoder.model.name
        self._log_proteins = math.log(size.proteins)
        self._log_cutoff = math.log(max(evalue, 1e-300)) - self._log_proteins
        # The first look saturates, so below some cutoff it must not get stricter.
        self._first_log_cutoff = max(self._log_cutoff, math.log(1e-6))
        self._floor = self._first_look.floor(self._log_cutoff)

    @property
    def _statistics(self) -> Statistics:
        return statistics_for(*self._models)

    def residues(self, query: Query) -> Residues:
        """A known tag's codes are silenced, as the model does not know every tag."""
        assert query.coded
        residues, is_tag = query.coded.residues, query.profile.is_tag
        return Residues(residues.letters, residues.codes * ~is_tag[:, None]) if is_tag.any() else residues

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins:
        return target.codes(rows)

    def significance(self, query: Query, target: Target, log_evalues: LogEvalues, edges: Any) -> Columns:
        probabilities = self._statistics.probabilities(log_evalues - self._log_proteins)
        return evalue_columns(query, target, log_evalues, edges) | {"probability": probabilities}

    def first_log_chances(
        self, traits: Sequence[Traits], scores: NDArray[Any], vector_scores: Any, bonus: Any = 0
    ) -> LogChances:
        """From the vectors and the codes' score."""
        log_odds = self._first_look.pair_model(evidence(scores / UNIT, vector_scores), context(*traits)) + bonus
        return self._first_look.tail(log_odds)

    def _crop_log_chances(
        self, query: CodedProtein, target: Target, rows: NDArray[Any], vector_scores: Any
    ) -> LogChances:
        """As if the crops were whole proteins."""
        places = best_windows(query.vectors, target.vectors, target.places(rows))
        scores = crop_scores(self.scoring, self.space.window, query.residues, target.codes(rows), *places)
        traits = [side._replace(length=np.minimum(side.length, CROP)) for side in (query.traits, target.traits(rows))]
        return self.first_log_chances(traits, scores, vector_scores)

    def _look(self, query: Query, target: Target, comparison: Comparison, pairs: _Pairs, slack: float) -> _FirstLook:
        """The vectors, then a crop of a long pair, then the codes' score."""
        assert query.coded
        rows, is_sure, shares_clan, known = pairs
        vector_scores = target.vector_scores(query.coded.vectors, rows)
        is_hopeful = (vector_scores[:, 1] >= self._floor) | is_sure
        large = np.flatnonzero(is_hopeful & ~is_sure & (comparison.length * target.lengths(rows) > 3 * CROP**2))
        crop_log_cutoff = self._first_log_cutoff + math.log(_CROP_SLACK)
        if len(large) and crop_log_cutoff < math.log(0.1):
            is_hopeful[large] = (
                self._crop_log_chances(query.coded, target, rows[large], vector_scores[large]) <= crop_log_cutoff
            )
        if not len(places := np.flatnonzero(is_hopeful)):
            return _NO_LOOK
        scores = comparison.code_scores(target.codes(rows[places])) if known is None else known[places]
        traits, bonus = (query.coded.traits, target.traits(rows[places])), CLAN_LOG_ODDS * shares_clan[places]
        first = self.first_log_chances(traits, scores, vector_scores[places], bonus)
        look = _FirstLook(places, first, scores, vector_scores[places])
        return look.where((first <= self._first_log_cutoff + slack) | is_sure[places])

    def _look_at_members(
        self, query: Query, target: Target, comparison: Comparison, pairs: _Pairs
    ) -> tuple[_FirstLook, Paths]:
        """Only at those that borrow from a promising segment. One that has most of its path is not aligned again."""
        assert query.coded
        assert target.segments
        rows, is_sure, shares_clan, _ = pairs
        loans, counts = target.segments.loans(rows, target.lengths(rows))
        owners = np.arange(len(rows)).repeat(counts)
        segments, lenders = np.unique(loans[:, SEGMENT], return_inverse=True)
        any_is_sure, any_shares_clan = (np.bincount(lenders, flag[owners]) > 0 for flag in (is_sure, shares_clan))
        of_segments = _Pairs(segments, any_is_sure, any_shares_clan)
        look = self._look(query, target.embedded, comparison, of_segments, _PATH_SLACK + _MEMBER_SLACK)

        # Each member follows the most promising of its segments.
        look, ranks = look.where(np.argsort(look.log_chances, kind="stable")), np.full(len(segments), len(segments))
        ranks[look.places] = np.arange(len(look.places))
        best = np.minimum.reduceat(ranks[lenders], counts.cumsum() - counts)
        if not len(places := np.flatnonzero(best < len(segments))):
            return _NO_LOOK, NO_PATHS
        used, rows = np.unique(best[places]), rows[places]
        paths = comparison.code_paths(target.embedded.codes(segments[look.places[used]])).take(
            used.searchsorted(best[places])
        )
        look = look.where(best[places])

        paths, shares = target.segments.projected(paths, segments[look.places], rows, target.lengths(rows))
        scores, differs = (look.scores * shares).astype(np.int64), shares < _LEAST_SHARE
        scores[differs] = comparison.code_scores(target.codes(rows[differs]))
        # The vectors may owe their score to a part that the member lacks, so they count in proportion.
        vector_scores = look.vector_scores * np.minimum(scores / look.scores.clip(1), 1, dtype=np.float32)[:, None]
        traits, bonus = (query.coded.traits, target.traits(rows)), CLAN_LOG_ODDS * shares_clan[places]
        first = self.first_log_chances(traits, scores, vector_scores, bonus)
        kept = np.flatnonzero((first <= self._first_log_cutoff + _PATH_SLACK) | is_sure[places])
        paths = Paths.join([paths, comparison.code_paths(target.codes(rows[kept[differs[kept]]]))])
        chosen = np.where(differs[kept], len(rows) + differs[kept].cumsum() - 1, kept)
        return _FirstLook(places, first, scores, vector_scores).where(kept), paths.take(chosen)

    def verdict(
        self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None
    ) -> CodeVerdict:
        """A pair that is dropped gets an infinite E-value."""
        assert query.coded
        comparison = Comparison(self.scoring, self.residues(query), query.profile)
        plain, is_copy = target.letters(rows).loaded(), target.are_copies(query, rows)
        by_model, by_letters = np.full(len(rows), np.inf), np.full((2, len(rows)), np.inf)

        is_quiet = np.minimum(target.traits(rows).weight, query.coded.traits.weight) < _QUIET_WEIGHT
        has_letters = needs_letters(query, plain) | is_quiet | is_copy
        by_letters[:, has_letters] = letter_chances(comparison, plain.take(has_letters), self._size)
        shares_clan = target.share_a_clan(query, rows)
        is_sure = shares_clan | (by_letters[0] < self._first_log_cutoff + 2 * _PATH_SLACK)

        undecided, traced, paths = np.flatnonzero(by_letters[0] >= CLOSE), [_NONE], [NO_PATHS]
        # Clusters stay together, and in an order that the candidates' own does not change.
        undecided = undecided[np.lexsort((rows[undecided], target.clusters(rows[undecided])))]
        for run in chunks(range(len(undecided)), _PAIRS_AT_ONCE):
            places = undecided[run.start : run.stop]
            pairs = _Pairs(rows[places], is_sure[places], shares_clan[places], None if known is None else known[places])
            if target.segments:
                look, look_paths = self._look_at_members(query, target, comparison, pairs)
            else:
                look = self._look(query, target, comparison, pairs, _PATH_SLACK)
                look_paths = comparison.code_paths(target.codes(rows[places[look.places]]))
            if len(promising := places[look.places]):
                found = comparison.path_evidence(plain.take(promising), look_paths, look.log_chances, look.scores)
                by_model[promising] = self._statistics.model_log_chances(found.evidence)
                late = promising[found.may_be_lettered & ~has_letters[promising]]
                by_letters[:, late] = letter_chances(comparison, plain.take(late), self._size)
                traced.append(promising)
                paths.append(look_paths)
        order = np.concatenate(traced).argsort()
        return CodeVerdict(
            *judge(by_model, by_letters, np.minimum(plain.lengths, comparison.length), self._size),
            comparison,
            lambda places: target.codes(rows[places]),
            is_copy,
            target.borrow(rows),
            np.concatenate(traced)[order],
            Paths.join(paths).take(order),
        )

    def verdict_on_rest(
        self, query: Query, target: Target, row: NDArray[Any], masked: Sequence[Residues]
    ) -> CodeVerdict:
        assert query.coded
        comparison = Comparison(self.scoring, masked[0], query.profile.without(masked[0].letters == MASKED))
        proteins = Proteins.one(masked[1])
        score = comparison.code_scores(proteins)
        # The vectors may owe their score to the first alignment, so they count in proportion.
        share = score / self.scoring.aligner(self.residues(query)).scores(*target.codes(row)).clip(1)
        vector_scores = target.vector_scores(query.coded.vectors, row) * share
        first = self.first_log_chances((query.coded.traits, target.traits(row)), score, vector_scores)
        found = comparison.path_evidence(proteins, comparison.code_paths(proteins), first, score)
        by_model, by_letters = (
            self._statistics.model_log_chances(found.evidence),
            letter_chances(comparison, proteins, self._size),
        )
        judged = judge(by_model, by_letters, np.minimum(proteins.lengths, comparison.length), self._size)
        # Beside a masked part, the codes' path strays more easily than the letters'.
        judged = judged._replace(by_letters=judged.by_letters | judged.is_anchored)
        return CodeVerdict(*judged, comparison, proteins.take, np.zeros(1, bool), target.borrow(row))
