"""The scoring of `--preset fast`: the query's predicted profile and its letters, against the targets' plain letters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.paths import Trimming
from plmdb.models.profiles import profile_evidence
from plmdb.models.statistics import Statistics
from plmdb.options import Mode
from plmdb.scoring.alignment import BLOSUM62, MASKED, Paths, Proteins, Residues, with_counts
from plmdb.scoring.decoding import path_scores, trimmed
from plmdb.scoring.hits import Columns
from plmdb.scoring.predicted import NAT, PATH_SCORING, PredictedProfile, log_sums
from plmdb.scoring.reporting import trace_columns
from plmdb.searching.comparison import LetterComparison
from plmdb.searching.judging import CLOSE, judge, letter_chances, needs_letters
from plmdb.searching.query import Query
from plmdb.searching.scorers import LogEvalues, evalue_columns, in_order, whole_paths
from plmdb.searching.target import DatabaseSize, Target

_SLACK = 4  # nats that the backward sums may add
_LETTER_SLACK = 2.5  # a pair this far from the cutoff may be brought past it by letters that have no seed
_TRIMMING = Trimming(least=0, share=0.15, window=50, cut=2 * NAT, drop=12 * NAT)


@dataclass(frozen=True)
class ProfileVerdict:
    log_evalues: LogEvalues
    edges: NDArray[np.float64]
    comparison: LetterComparison
    profile: PredictedProfile
    proteins: Proteins
    is_copy: NDArray[np.bool_]
    by_letters: NDArray[np.bool_]  # whether they set the extent

    def extended_like(self, other: "ProfileVerdict") -> "ProfileVerdict":
        """Able to align the further candidates that `other` has after these."""
        return replace(other, profile=self.profile)

    def _profile_paths(self, proteins: Proteins, mode: Mode) -> Paths:
        query, scores = self.comparison.plain, self.profile.for_paths()
        paths = PATH_SCORING.aligner(query, mode, scores).paths(*proteins)
        return trimmed(PATH_SCORING.by_column(query, scores), _TRIMMING, proteins, paths) if mode == "local" else paths

    def alignments(self, places: NDArray[Any], mode: Mode) -> Columns:
        """Their raw scores are BLOSUM62's, whatever found the paths."""
        query, is_copy, by_letters = self.comparison.plain, self.is_copy[places], self.by_letters[places]
        copies, lettered, others = places[is_copy], places[~is_copy & by_letters], places[~is_copy & ~by_letters]
        parts = [whole_paths(len(copies), self.comparison.length)]
        if len(lettered):
            parts.append(self.comparison.letter_paths(self.proteins.take(lettered), mode))
        if len(others):
            parts.append(self._profile_paths(self.proteins.take(others), mode))
        paths, order = Paths.join(parts), np.concatenate([copies, lettered, others])
        proteins = self.proteins.take(order)
        paths.rows[:, 0] = path_scores(BLOSUM62.by_column(query), proteins, paths).with_gaps
        traces = with_counts(*paths, query.letters, proteins.residues.letters, proteins.starts)
        return in_order(trace_columns(traces, 1), order, places)


class ProfileScorer:
    scoring = BLOSUM62

    def __init__(self, statistics: Statistics, size: DatabaseSize, evalue: float) -> None:
        """`evalue` is the largest that will be looked at."""
        self._statistics, self._size = statistics, size
        self._log_proteins = math.log(size.proteins)
        self._log_cutoff = max(math.log(max(evalue, 1e-300)) - self._log_proteins, math.log(1e-6))

    def residues(self, query: Query) -> Residues:
        return Residues.plain(query.letters)

    def proteins(self, target: Target, rows: NDArray[Any]) -> Proteins:
        return target.letters(rows)

    def significance(self, query: Query, target: Target, log_evalues: LogEvalues, edges: Any) -> Columns:
        probabilities = self._statistics.probabilities(log_evalues - self._log_proteins)
        return evalue_columns(query, target, log_evalues, edges) | {"probability": probabilities}

    def _model_log_chances(self, profile: PredictedProfile, proteins: Proteins) -> NDArray[np.float64]:
        sums = log_sums(profile.odds, proteins)
        log_chances = np.full(len(sums), np.inf)
        usual = profile_evidence(len(profile.scores), proteins.lengths, sums)
        hopeful = self._statistics.model_log_chances(usual) <= self._log_cutoff + _SLACK
        backwards = log_sums(profile.backwards().odds, proteins.take(hopeful))
        evidence = profile_evidence(len(profile.scores), proteins.lengths[hopeful], sums[hopeful], backwards)
        log_chances[hopeful] = self._statistics.model_log_chances(evidence)
        return log_chances

    def _verdict(
        self,
        comparison: LetterComparison,
        profile: PredictedProfile,
        proteins: Proteins,
        has_letters: Any,
        is_copy: Any,
    ) -> ProfileVerdict:
        by_model, by_letters = np.full(len(is_copy), np.inf), np.full((2, len(is_copy)), np.inf)
        by_letters[:, has_letters] = letter_chances(comparison, proteins.take(has_letters), self._size)
        is_open = by_letters[0] >= CLOSE
        by_model[is_open] = self._model_log_chances(profile, proteins.take(is_open))
        late = ~has_letters & (by_model <= self._log_cutoff + _LETTER_SLACK)
        by_letters[:, late] = letter_chances(comparison, proteins.take(late), self._size)
        judged = judge(by_model, by_letters, np.minimum(proteins.lengths, comparison.length), self._size)
        return ProfileVerdict(
            judged.log_evalues, judged.edges, comparison, profile, proteins, is_copy, judged.by_letters
        )

    def verdict(
        self, query: Query, target: Target, rows: NDArray[Any], known: NDArray[Any] | None = None
    ) -> ProfileVerdict:
        """A pair that is dropped gets an infinite E-value."""
        proteins, is_copy = target.letters(rows).loaded(), target.are_copies(query, rows)
        has_letters = needs_letters(query, proteins) | is_copy
        return self._verdict(LetterComparison(query.profile), query.predicted, proteins, has_letters, is_copy)

    def verdict_on_rest(
        self, query: Query, target: Target, row: NDArray[Any], masked: Sequence[Residues]
    ) -> ProfileVerdict:
        is_masked, yes = masked[0].letters == MASKED, np.ones(1, bool)
        comparison, profile = LetterComparison(query.profile.without(is_masked)), query.predicted.without(is_masked)
        return self._verdict(comparison, profile, Proteins.one(masked[1]), yes, ~yes)
