"""One query against given proteins: the evidence of the letters and of the codes, and the alignments to show."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.paths import Trimming
from plmdb.kernels.posterior import Decoding
from plmdb.models.heads import CODE_NORM
from plmdb.models.statistics import LogChances, path_evidence
from plmdb.options import Mode
from plmdb.scoring import letters
from plmdb.scoring.alignment import BLOSUM62, NO_PATHS, Aligner, Paths, Proteins, Residues, Scoring, Traces, with_counts
from plmdb.scoring.decoding import Decoded, contrasted, decoded, path_scores, trimmed
from plmdb.scoring.letters import LetterProfile
from plmdb.scoring.tags import in_silent_ends

UNIT = CODE_NORM**2  # a perfect match of two codes
# The path is found on contrasted codes. Chance lengthens it, and more so in a larger matrix.
_PATH_SHIFT, _PATH_SHIFT_GROWTH, _DOMAIN = 0.06, 0.08, 150
# It is then trimmed on the plain codes, with more weight on the letters and on long gaps.
_TRIM_SCORING = Scoring(round(0.07 * UNIT), 0, round(0.55 * UNIT), round(0.08 * UNIT))
_CODE_TRIMMING = Trimming(least=round(0.25 * UNIT), share=0.55, window=50, cut=9 * UNIT, drop=20 * UNIT)
# Letters that are significant too say more exactly where the closest likeness ends.
_ANCHORED_SCORING = replace(_TRIM_SCORING, blosum_weight=round(0.3 * UNIT))
_ANCHORED_TRIMMING = _CODE_TRIMMING._replace(share=0.45, cut=5 * UNIT)
_PROMISING_POINTS = 35  # of the letters, in a segment of the codes' path
_X_DROP = Trimming(least=0, share=0.0, window=50, cut=0, drop=65 * letters.POINT)  # 25 bits, as in BLAST
_LETTER_CORE, _CHANCE_GAIN = _X_DROP._replace(share=0.1), 15 * letters.POINT
_DECODING = Decoding(4 / UNIT, math.exp(-2.7), math.exp(-0.25), least_chance=0.25, margin=20, overhang=6)
# Within the extent that the letters gave, they must be able to place the residues alone.
_LETTER_DECODING = _DECODING._replace(margin=10, overhang=0)
_LETTER_DECODING_SCORING = Scoring(round(0.04 * UNIT), 0, 0, 0)
_LETTERS_ALONE_SCORING = Scoring(round(0.08 * UNIT), 0, 0, 0)
_LETTERS_ALONE_DECODING = _LETTER_DECODING._replace(gap_open=math.exp(-4), gap_extend=math.exp(-0.35))


class PathEvidence(NamedTuple):
    evidence: NDArray[Any]  # for `Statistics`
    may_be_lettered: NDArray[np.bool_]  # whether the letters' own alignment may be significant


class LetterComparison:
    """Holds working memory, so it serves one thread. Residues whose letter is MASKED pair with nothing."""

    def __init__(self, profile: LetterProfile) -> None:
        self._profile, self.plain, self.length = profile, Residues.plain(profile.letters), len(profile.letters)

    @cached_property
    def _letter_aligner(self) -> Aligner:
        return letters.SCORING.aligner(self.plain, profile=self._profile.scores)

    def letter_points(self, proteins: Proteins) -> NDArray[np.float64]:
        return self._letter_aligner.scores(*proteins.without_codes()) / letters.POINT

    def letter_paths(self, proteins: Proteins, mode: Mode) -> Paths:
        """Broken where BLAST would break them, and without weak ends that chance could have added."""
        if mode == "global":
            return BLOSUM62.aligner(self.plain, mode).paths(*proteins.without_codes())
        profile = self._profile.for_extent()
        scoring = letters.SCORING.by_column(self.plain, profile)
        paths = letters.SCORING.aligner(self.plain, profile=profile).paths(*proteins.without_codes())
        whole, core = (trimmed(scoring, trimming, proteins, paths) for trimming in (_X_DROP, _LETTER_CORE))
        gains = path_scores(scoring, proteins, whole).with_gaps - path_scores(scoring, proteins, core).with_gaps
        places = np.arange(len(gains))
        return Paths.join([whole, core]).take(np.where(gains > _CHANCE_GAIN, places, places + len(gains)))


class Comparison(LetterComparison):
    """With codes too."""

    def __init__(self, scoring: Scoring, query: Residues, profile: LetterProfile) -> None:
        super().__init__(profile.with_tags_at(in_silent_ends(query.codes)))
        self._scoring, self._query = scoring, query
        self._path_scoring = replace(scoring, shift=round(_PATH_SHIFT * UNIT))

    @cached_property
    def _contrasted(self) -> Residues:
        return Residues(self._query.letters, contrasted(self._query.codes))

    def code_scores(self, proteins: Proteins) -> NDArray[np.int64]:
        return self._scoring.aligner(self._query).scores(*proteins)

    def code_paths(self, proteins: Proteins) -> Paths:
        """Each is cut to its homologous part, and keeps the score of the whole."""
        if not len(proteins.starts):
            return NO_PATHS
        sizes = np.sqrt(self.length * proteins.lengths) / _DOMAIN
        shifts = (_PATH_SHIFT_GROWTH * UNIT * np.log(np.maximum(sizes, 1))).astype(np.int64)
        paths = self._path_scoring.aligner(self._contrasted).paths(*proteins, shifts=shifts)
        return trimmed(_TRIM_SCORING.by_column(self._query), _CODE_TRIMMING, proteins, paths)

    def path_evidence(
        self, proteins: Proteins, paths: Paths, first_log_chances: LogChances, scores: NDArray[Any]
    ) -> PathEvidence:
        """The proteins need no codes."""
        sums = path_scores(letters.SCORING.by_column(self.plain, self._profile.scores), proteins, paths)
        points = sums.of_pairs / letters.POINT
        evidence = path_evidence(first_log_chances, scores / UNIT, paths.rows[:, 0] / UNIT, points, sums.pairs)
        return PathEvidence(evidence, sums.best_segment >= _PROMISING_POINTS * letters.POINT)

    def anchored(self, proteins: Proteins, paths: Paths) -> Paths:
        """The codes' paths of pairs whose letters are significant too, without the parts that share only a fold."""
        return trimmed(_ANCHORED_SCORING.by_column(self._query), _ANCHORED_TRIMMING, proteins, paths)

    def local_by_codes(self, proteins: Proteins, paths: Paths) -> Decoded:
        return decoded(
            self._contrasted.codes, self._path_scoring.profile(self._query.letters), _DECODING, proteins, paths
        )

    def by_letters(self, proteins: Proteins, mode: Mode) -> Decoded:
        """The codes help to place the residues, unless the proteins come without any."""
        paths = self.letter_paths(proteins, mode)
        if mode == "global":
            return Decoded(paths)
        codes, scoring, decoding = self.plain.codes, _LETTERS_ALONE_SCORING, _LETTERS_ALONE_DECODING
        if proteins.residues.codes.shape[1]:
            codes, scoring, decoding = self._contrasted.codes, _LETTER_DECODING_SCORING, _LETTER_DECODING
        return decoded(codes, scoring.profile(self._query.letters), decoding, proteins, paths)

    def global_by_codes(self, proteins: Proteins) -> Decoded:
        return Decoded(self._path_scoring.aligner(self._contrasted, "global").paths(*proteins))

    def traces(self, proteins: Proteins, paths: Paths) -> Traces:
        """Scored as the codes are ranked, whatever found the paths."""
        paths.rows[:, 0] = path_scores(self._scoring.by_column(self._query), proteins, paths).with_gaps
        return with_counts(*paths, self._query.letters, proteins.residues.letters, proteins.starts)
