"""Search again with a profile of each query's confident hits.

Against drift: a hit adds only the residues that it aligns, every profile is built afresh on the
query's own residues, and no hit gains from a profile that it is part of.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.models.space import repetitiveness
from plmdb.options import AlignOptions, PrefilterOptions
from plmdb.scoring.alignment import Residues, Traces
from plmdb.scoring.hits import Columns
from plmdb.scoring.profiles import member_weights, profile_codes, profile_vectors
from plmdb.searching.align import QueryAligner
from plmdb.searching.code_scorer import CodeScorer
from plmdb.searching.nearness import ByWindows
from plmdb.searching.query import CodedProtein, Query
from plmdb.searching.target import Target

CONFIDENT = 0.01
_DOUBTFUL = 0.3
_MOST_MEMBERS = 30
_LEAST_COVERAGE = 0.6  # of a hit whose vector joins: the rest of it may be other domains


def _profile(query: Query, target: Target, members: NDArray[Any], alignments: Columns, scorer: CodeScorer) -> Query:
    assert query.coded
    proteins, (residues, vectors, traits) = target.codes(members), query.coded
    traces = Traces._make(alignments["raw_score" if name == "score" else name] for name in Traces._fields)
    wholes = np.vstack([vectors.whole(0), target.whole_vectors(members)])
    weights = member_weights(wholes)
    codes = profile_codes(residues.codes, proteins.residues.codes, proteins.starts, traces, weights)
    is_covered = np.r_[True, traces.target_end - traces.target_start > _LEAST_COVERAGE * proteins.lengths]
    residues = Residues(query.letters, codes)
    vectors = profile_vectors(vectors, wholes, weights * is_covered, scorer.space.rescaled)
    traits = traits._replace(repetitiveness=np.float32(repetitiveness(scorer.scoring, residues)))
    return replace(query, vectors=vectors, coded=CodedProtein(residues, vectors, traits))


class IteratedAligner:
    def __init__(
        self, scorer: CodeScorer, rounds: int, align: AlignOptions, evalue: float, prefilter: PrefilterOptions
    ) -> None:
        """`scorer` must look at E-values up to CONFIDENT."""
        self._scorer, self._aligner, self._prefilter = scorer, QueryAligner(scorer, align, evalue), prefilter
        self._cutoffs = [CONFIDENT] * (rounds - 1)
        if evalue > CONFIDENT:  # this improves the order of weak hits, and cannot make one confident
            self._cutoffs.append(_DOUBTFUL)

    def _with_neighbours(self, candidates: Columns, query: Query, profile: Query, target: Target) -> Columns:
        """The profile's neighbours come last. A target that holds only the candidates has none."""
        if target.row_map or self._prefilter.candidates not in ("both", "vectors"):
            return candidates
        measure = ByWindows(target, self._prefilter.probes)
        rows = np.setdiff1d(measure.nearest_of_one(profile, self._prefilter.neighbours).rows, candidates["target"])
        new = {"target": rows, measure.column: measure.scores(query, rows)}
        return {name: np.r_[column, new[name]] for name, column in candidates.items()}

    def __call__(self, query: Query, target: Target, hits: Columns) -> Columns:
        candidates = {name: hits[name] for name in ("target", ByWindows.column) if name in hits}
        rows, members = candidates["target"], np.zeros(0, np.int64)
        plain = self._scorer.verdict(query, target, rows)
        log_evalues, shown = plain.log_evalues, plain
        for cutoff in self._cutoffs:
            ranked = np.lexsort((rows, log_evalues))
            passing = ranked[(log_evalues[ranked] < math.log(cutoff)) & ~target.are_copies(query, rows[ranked])]
            # Spread over the whole list, or a large family's closest members would be all there is.
            chosen = np.sort(passing[:: max(1, math.ceil(len(passing) / _MOST_MEMBERS))])
            weakest = log_evalues[chosen].max(initial=-np.inf)
            if not len(chosen) or np.array_equal(chosen, members) or weakest < math.log(CONFIDENT) < math.log(cutoff):
                continue
            members, profile = (
                chosen,
                _profile(query, target, rows[chosen], plain.alignments(chosen, "local"), self._scorer),
            )
            candidates = self._with_neighbours(candidates, query, profile, target)
            rows = candidates["target"]
            by_profile = self._scorer.verdict(profile, target, rows)
            plain = plain.extended_like(by_profile)
            shown = by_profile if cutoff == CONFIDENT else shown.extended_like(by_profile)
            gained = by_profile.log_evalues.copy()
            gained[members] = np.inf
            if cutoff != CONFIDENT:  # a hit is no surer than the profile that found it
                gained = np.logaddexp(gained, weakest)
            gained[: len(log_evalues)] = np.minimum(gained[: len(log_evalues)], log_evalues)
            log_evalues = gained
        return self._aligner.report(query, target, candidates, shown, log_evalues)
