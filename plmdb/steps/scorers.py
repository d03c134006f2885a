"""The ways to score a query against its candidates that give E-values: residue codes and BLOSUM62."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.models.representation import CODE_NORM
from plmdb.scoring.alignment import BLOSUM62, Residues, Scoring
from plmdb.scoring.blosum import close_homologs, karlin_altschul
from plmdb.scoring.neighbours import Vectors, pair_scores
from plmdb.scoring.significance import CLAN_LOG_ODDS, context, evidence
from plmdb.steps.sides import Sides

LogEvalues = NDArray[np.float64]
_CHANCE_VECTOR_SCORE = 3.0
_LETTERS_PER_MATCH = 6  # BLOSUM62 points per unit of code score; ordinary homologs reach it only as near copies


class Probe(NamedTuple):
    """What is searched with: a query, or its profile after an iteration."""

    row: int
    residues: Residues
    vectors: Vectors | None = None
    traits: Any = None


class Verdict(NamedTuple):
    """On each pair's best local alignment."""

    log_evalues: LogEvalues
    by_letters: Any = False  # whether BLOSUM62 should find the path, as the codes may skip simple stretches


class Scorer(Protocol):
    targets: Residues
    scoring: Scoring
    unit: int  # of a raw score

    def probe(self, query: int) -> Probe: ...

    def verdict(self, probe: Probe, rows: NDArray[Any]) -> Verdict: ...

    def further_log_evalues(self, probe: Probe, rows: NDArray[Any], scores: NDArray[Any]) -> LogEvalues:
        """The log E-values of further alignments, which must stand on their own scores."""


def _scores(sides: Sides, scorer: Scorer, probe: Probe, rows: NDArray[Any]) -> NDArray[np.int64]:
    sequences = sides.target.sequences
    return scorer.scoring.aligner(probe.residues).scores(
        scorer.targets, sequences.offsets[rows], sequences.lengths(rows)
    )


class BlosumScorer:
    unit = 1

    def __init__(self, sides: Sides) -> None:
        self._sides, self.targets = sides, Residues.plain(sides.target.sequences.residues)
        self.scoring = BLOSUM62

    def probe(self, query: int) -> Probe:
        return Probe(query, Residues.plain(self._sides.query.sequences.letters(query)))

    def verdict(self, probe: Probe, rows: NDArray[Any]) -> Verdict:
        return Verdict(self.further_log_evalues(probe, rows, _scores(self._sides, self, probe, rows)))

    def further_log_evalues(self, probe: Probe, rows: NDArray[Any], scores: NDArray[Any]) -> LogEvalues:
        return karlin_altschul(
            scores, len(probe.residues.letters), len(self.targets.letters), len(self._sides.target.sequences)
        )


class CodeScorer:
    unit = CODE_NORM**2

    def __init__(self, sides: Sides) -> None:
        self._sides, self._calibration, self.targets = sides, sides.recipe.calibration, sides.target.coded
        self.scoring = self._calibration.heads.scoring

    def probe(self, query: int) -> Probe:
        side = self._sides.query
        residues = side.coded.part(*side.sequences.offsets[query : query + 2])
        return Probe(query, residues, side.embedding.vectors.part(query, query + 1), side.traits(query))

    def _fused(
        self, probe: Probe, rows: NDArray[Any], scores: NDArray[Any], vector_scores: Any, bonus: Any = 0
    ) -> LogEvalues:
        target, significance = self._sides.target, self._calibration.significance
        around = context(probe.traits, target.traits(rows))
        log_odds = significance.pair_model(evidence(scores / self.unit, vector_scores), around) + bonus
        return significance.tail(log_odds) + math.log(len(target.sequences))

    def verdict(self, probe: Probe, rows: NDArray[Any]) -> Verdict:
        assert probe.vectors
        query, target, bonus = self._sides.query, self._sides.target, 0
        if query.domains and target.domains and self._sides.options.candidates != "vectors":
            bonus = CLAN_LOG_ODDS * target.domains.share_a_clan(query.domains[probe.row], rows)  # type: ignore[assignment]
        vector_scores = pair_scores(probe.vectors, target.embedding.vectors, rows)
        scores = _scores(self._sides, self, probe, rows)
        fused = self._fused(probe, rows, scores, vector_scores, bonus)
        sequences = target.sequences
        letter_scores, close = close_homologs(
            probe.residues.letters, sequences.residues, sequences.offsets[rows], sequences.lengths(rows), len(sequences)
        )
        # Far from significance, the letters' E-value would only add noise to the order.
        is_close = close < np.minimum(fused, 0)
        return Verdict(
            np.where(is_close, close, fused), is_close & (letter_scores > _LETTERS_PER_MATCH * scores / self.unit)
        )

    def further_log_evalues(self, probe: Probe, rows: NDArray[Any], scores: NDArray[Any]) -> LogEvalues:
        return self._fused(probe, rows, scores, np.full((len(rows), 2), _CHANCE_VECTOR_SCORE))
