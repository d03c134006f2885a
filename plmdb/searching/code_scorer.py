"""The default scoring: vectors, codes and letters together.

Each kind of evidence costs more than the last, so a pair is dropped once it has no hope of a reported E-value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.encoders.encoder import Encoder
from plmdb.models.significance import CLAN_LOG_ODDS, Traits, context, evidence
from plmdb.models.statistics import (
    LEAST_MODEL_LOG_CHANCE,
    LONGEST_PEPTIDE,
    LogChances,
    Statistics,
    shared_out,
    statistics_for,
)
from plmdb.options import Mode
from plmdb.scoring.alignment import MASKED, Paths, Proteins, Residues
from plmdb.scoring.blosum import letter_log_chances
from plmdb.scoring.crops import CROP, best_windows, crop_scores
from plmdb.scoring.decoding import Decoded
from plmdb.scoring.hits import Columns
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.searching.comparison import UNIT, Comparison
from plmdb.searching.query import CodedProtein, Query
from plmdb.searching.reporting import trace_columns
from plmdb.searching.scorers import LogEvalues, evalue_columns, in_order, whole_paths
from plmdb.searching.target import DatabaseSize, Target

_CROP_SLACK = 3000  # how much worse than the cutoff a crop's E-value may be
_PATH_SLACK = 2.5  # nats that the path's evidence may add
_QUIET_WEIGHT = 0.6  # below this mean weight of a protein's residues, the model makes little of it
_SIGNIFICANT = math.log(1e-6)  # a chance that stands out in a proteome
_CLOSE = math.log(1e-18)  # about 75 bits. Weaker letters often align only the most conserved part
_NONE = np.zeros(0, np.int64)
_NO_PATHS = Paths(np.zeros((0, 6), np.int64), np.zeros(0, np.uint32))


@dataclass(frozen=True)
class CodeVerdict:
    log_evalues: LogEvalues
    edges: NDArray[np.float64]
    comparison: Comparison
    proteins: Proteins
    is_copy: NDArray[np.bool_]
    by_letters: NDArray[np.bool_]  # whether they set the extent
    is_anchored: NDArray[np.bool_]  # or else, whether they bound it
    traced: NDArray[np.int64] = field(default_factory=lambda: _NONE)  # the rising places that have `code_paths`
    code_paths: Paths = _NO_PATHS

    def extended_like(self, other: "CodeVerdict") -> "CodeVerdict":
        """Able to align the further candidates that `other` has after these."""
        return replace(other, comparison=self.comparison, traced=self.traced, code_paths=self.code_paths)

    def _code_paths(self, places: NDArray[Any]) -> Paths:
        at = self.traced.searchsorted(places)
        if len(self.traced) and np.array_equal(self.traced.take(at, mode="clip"), places):
            return self.code_paths.take(at)
        return self.comparison.code_paths(self.proteins.take(places))

    def alignments(self, places: NDArray[Any], mode: Mode) -> Columns:
        comparison, is_copy, by_letters = self.comparison, self.is_copy[places], self.by_letters[places]
        copies, lettered, coded = places[is_copy], places[~is_copy & by_letters], places[~is_copy & ~by_letters]
        length = comparison.length
        parts = [Decoded(whole_paths(len(copies), length), np.full(len(copies) * length, 255, np.uint8))]
        if len(lettered):
            parts.append(comparison.by_letters(self.proteins.take(lettered), mode))
        if len(coded) and mode == "global":
            parts.append(comparison.global_by_codes(self.proteins.take(coded)))
        elif len(coded):
            anchored, free = coded[self.is_anchored[coded]], coded[~self.is_anchored[coded]]
            paths, coded = [self._code_paths(free)], np.concatenate([free, anchored])
            if len(anchored):
                paths.append(comparison.anchored(self.proteins.take(anchored), self._code_paths(anchored)))
            parts.append(comparison.local_by_codes(self.proteins.take(coded), Paths.join(paths)))
        order = np.concatenate([copies, lettered, coded])
        traces = comparison.traces(self.proteins.take(order), Paths.join([part.paths for part in parts]))
        columns = trace_columns(traces, UNIT)
        if mode == "local":
            columns["confidence"] = np.concatenate([part.confidence for part in parts])
        return in_order(columns, order, places)


class CodeScorer:
    def __init__(self, query_encoder: Encoder, target_encoder: Encoder, size: DatabaseSize, evalue: float) -> None:
        """`evalue` is the largest that will be looked at."""
        self.space, self.scoring = target_encoder.space, target_encoder.space.scoring
        self._first_look, self._size = target_encoder.calibration.significance, size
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

    def _letter_log_chances(self, comparison: Comparison, proteins: Proteins) -> NDArray[np.float64]:
        """`LetterChances` as two rows."""
        if not len(proteins.starts):
            return np.zeros((2, 0))
        mean_length = self._size.residues / self._size.proteins
        return np.array(letter_log_chances(comparison.letter_points(proteins), comparison.length, mean_length))

    def _verdict(
        self, by_model: LogChances, by_letters: LogChances, comparison: Comparison, proteins: Proteins, is_copy: Any
    ) -> CodeVerdict:
        by_model, (by_letters, plain) = shared_out(
            by_model, by_letters, np.minimum(proteins.lengths, comparison.length)
        )
        log_chances = -np.logaddexp(-by_model, -by_letters)
        is_close = by_letters < LEAST_MODEL_LOG_CHANCE
        edges = np.zeros(len(is_close))
        edges[is_close] = np.minimum(plain[is_close], LEAST_MODEL_LOG_CHANCE) - by_letters[is_close]
        sets_extent = (by_letters < _CLOSE) | ((by_letters < np.minimum(by_model, 0)) & (by_model > _SIGNIFICANT))
        return CodeVerdict(
            self._log_proteins + log_chances,
            edges,
            comparison,
            proteins,
            is_copy,
            sets_extent,
            by_letters < _SIGNIFICANT,
        )

    def _needs_letters(self, query: Query, proteins: Proteins, traits: Traits) -> NDArray[np.bool_]:
        """Where a gapless match speaks for the pair, or the model may have nothing to say."""
        assert query.coded
        matcher = SeedMatcher.of_one(query.letters)
        seeds = matcher.scores(proteins.residues.letters, proteins.starts, proteins.lengths)[:, 0]
        # Chance segments grow with the logarithm of the cells.
        is_seeded = seeds >= SEEDED + 3 * np.log(np.maximum(len(query.letters) * proteins.lengths / CROP**2, 1))
        is_short = np.minimum(proteins.lengths, len(query.letters)) <= LONGEST_PEPTIDE
        return is_seeded | is_short | (np.minimum(traits.weight, query.coded.traits.weight) < _QUIET_WEIGHT)

    def verdict(
        self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None
    ) -> CodeVerdict:
        """A pair that is dropped gets an infinite E-value."""
        assert query.coded
        comparison = Comparison(self.scoring, self.residues(query), query.profile)
        proteins, traits, is_copy = target.codes(rows).loaded(), target.traits(rows), target.are_copies(query, rows)
        by_model, by_letters = np.full(len(rows), np.inf), np.full((2, len(rows)), np.inf)

        has_letters = self._needs_letters(query, proteins, traits) | is_copy
        by_letters[:, has_letters] = self._letter_log_chances(comparison, proteins.take(has_letters))
        is_open = by_letters[0] >= _CLOSE

        shares_clan, vector_scores = target.share_a_clan(query, rows), target.vector_scores(query.coded.vectors, rows)
        is_sure_of_a_look = shares_clan | (by_letters[0] < self._first_log_cutoff + 2 * _PATH_SLACK)
        is_hopeful = is_open & ((vector_scores[:, 1] >= self._floor) | is_sure_of_a_look)
        large = np.flatnonzero(is_hopeful & ~is_sure_of_a_look & (comparison.length * proteins.lengths > 3 * CROP**2))
        crop_log_cutoff = self._first_log_cutoff + math.log(_CROP_SLACK)
        if len(large) and crop_log_cutoff < math.log(0.1):
            is_hopeful[large] = (
                self._crop_log_chances(query.coded, target, rows[large], vector_scores[large]) <= crop_log_cutoff
            )

        hopeful = np.flatnonzero(is_hopeful)
        if not len(hopeful):
            return self._verdict(by_model, by_letters, comparison, proteins, is_copy)
        scores = comparison.code_scores(proteins.take(hopeful)) if known is None else known[hopeful]
        both_traits = query.coded.traits, Traits(*(trait[hopeful] for trait in traits))
        first = self.first_log_chances(
            both_traits, scores, vector_scores[hopeful], CLAN_LOG_ODDS * shares_clan[hopeful]
        )

        is_promising = (first <= self._first_log_cutoff + _PATH_SLACK) | is_sure_of_a_look[hopeful]
        promising = hopeful[is_promising]
        if not len(promising):
            return self._verdict(by_model, by_letters, comparison, proteins, is_copy)
        found = comparison.path_evidence(proteins.take(promising), first[is_promising], scores[is_promising])
        by_model[promising] = self._statistics.model_log_chances(found.evidence)
        late = promising[found.may_be_lettered & ~has_letters[promising]]
        by_letters[:, late] = self._letter_log_chances(comparison, proteins.take(late))
        return replace(
            self._verdict(by_model, by_letters, comparison, proteins, is_copy), traced=promising, code_paths=found.paths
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
        found = comparison.path_evidence(proteins, first, score)
        by_model, by_letters = (
            self._statistics.model_log_chances(found.evidence),
            self._letter_log_chances(comparison, proteins),
        )
        verdict = self._verdict(by_model, by_letters, comparison, proteins, np.zeros(1, bool))
        # Beside a masked part, the codes' path strays more easily than the letters'.
        return replace(verdict, by_letters=verdict.by_letters | verdict.is_anchored)
