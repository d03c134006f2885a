"""Search again with a profile of each query's confident hits.

Against drift: a hit adds only the residues that it aligns, every profile is built afresh on the
query's own residues, and no hit gains from a profile that it is part of.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import spread
from plmdb.models.space import CodeSpace, repetitiveness
from plmdb.options import AlignOptions, PrefilterOptions
from plmdb.scoring.alignment import Residues, Traces
from plmdb.scoring.hits import Columns
from plmdb.scoring.predicted import with_letters
from plmdb.scoring.profiles import member_weights, profile_codes, profile_vectors
from plmdb.scoring.reporting import pair_columns
from plmdb.searching.align import QueryAligner
from plmdb.searching.code_scorer import CodeScorer
from plmdb.searching.nearness import ByWindows
from plmdb.searching.prefilter import with_members
from plmdb.searching.profile_prefilter import ProfilePrefilter
from plmdb.searching.profile_scorer import ProfileScorer
from plmdb.searching.query import CodedProtein, Query
from plmdb.searching.target import Target

CONFIDENT = 0.01
_DOUBTFUL = 0.3
_LEAST_COVERAGE = 0.6  # of a hit whose vector joins: the rest of it may be other domains


def with_codes(query: Query, target: Target, members: NDArray[Any], traces: Traces, space: CodeSpace) -> CodedProtein:
    """The profile of a query and its aligned members."""
    assert query.coded
    proteins, (residues, vectors, traits) = target.codes(members), query.coded
    wholes = np.vstack([vectors.whole(0), target.whole_vectors(members)])
    weights = member_weights(wholes)
    codes = profile_codes(residues.codes, proteins.residues.codes, proteins.starts, traces, weights)
    is_covered = np.r_[True, traces.target_end - traces.target_start > _LEAST_COVERAGE * proteins.lengths]
    residues = Residues(query.letters, codes)
    vectors = profile_vectors(vectors, wholes, weights * is_covered, space.rescaled)
    traits = traits._replace(repetitiveness=np.float32(repetitiveness(space.scoring, residues)))
    return CodedProtein(residues, vectors, traits)


class Refiner(Protocol):
    """Makes a profile of a query and its hits, and finds more candidates with it."""

    most_members: int
    scorer: Any  # it must look at E-values up to CONFIDENT, and its verdicts have `extended_like`

    def profile(self, query: Query, target: Target, members: NDArray[Any], traces: Traces) -> Query: ...

    def neighbours(self, query: Query, profile: Query, target: Target) -> Columns | None: ...


@dataclass
class ByCodes:
    scorer: CodeScorer
    prefilter: PrefilterOptions
    most_members = 30

    def profile(self, query: Query, target: Target, members: NDArray[Any], traces: Traces) -> Query:
        coded = with_codes(query, target, members, traces, self.scorer.space)
        return replace(query, vectors=coded.vectors, coded=coded)

    def neighbours(self, query: Query, profile: Query, target: Target) -> Columns | None:
        """A target that holds only the candidates has none."""
        if target.row_map or self.prefilter.candidates not in ("both", "vectors"):
            return None
        measure = ByWindows(target.embedded, self.prefilter.probes)
        rows = np.sort(measure.nearest_of_one(profile, self.prefilter.neighbours).rows)
        return with_members(query, target, {"target": rows, measure.column: measure.scores(query, rows)})


@dataclass
class ByLetters:
    scorer: ProfileScorer
    prefilter: ProfilePrefilter
    most_members = 200

    def profile(self, query: Query, target: Target, members: NDArray[Any], traces: Traces) -> Query:
        assert query.prediction is not None
        return replace(query, prediction=with_letters(query.prediction, query.letters, target.letters(members), traces))

    def neighbours(self, query: Query, profile: Query, target: Target) -> Columns | None:
        return self.prefilter.of_one(profile)


class IteratedAligner:
    def __init__(self, refiner: Refiner, rounds: int, align: AlignOptions, evalue: float) -> None:
        self._refiner, self._scorer, self._aligner = (
            refiner,
            refiner.scorer,
            QueryAligner(refiner.scorer, align, evalue),
        )
        self._cutoffs = [CONFIDENT] * (rounds - 1)
        if evalue > CONFIDENT:  # this improves the order of weak hits, and cannot make one confident
            self._cutoffs.append(_DOUBTFUL)

    def __call__(self, query: Query, target: Target, hits: Columns) -> Columns:
        candidates = {name: hits[name] for name in ("target", ByWindows.column) if name in hits}
        rows, members = candidates["target"], np.zeros(0, np.int64)
        plain = self._scorer.verdict(query, target, rows)
        log_evalues, shown = plain.log_evalues, plain
        for cutoff in self._cutoffs:
            ranked = np.lexsort((rows, log_evalues))
            passing = ranked[(log_evalues[ranked] < math.log(cutoff)) & ~target.are_copies(query, rows[ranked])]
            # Spread over the whole list, or a large family's closest members would be all there is.
            chosen = np.sort(spread(passing, self._refiner.most_members))
            weakest = log_evalues[chosen].max(initial=-np.inf)
            if not len(chosen) or np.array_equal(chosen, members) or weakest < math.log(CONFIDENT) < math.log(cutoff):
                continue
            members, aligned = chosen, plain.alignments(chosen, "local")
            traces = Traces._make(aligned["raw_score" if name == "score" else name] for name in Traces._fields)
            profile = self._refiner.profile(query, target, rows[chosen], traces)
            if new := self._refiner.neighbours(query, profile, target):  # they come last
                candidates = pair_columns({name: np.r_[column, new[name]] for name, column in candidates.items()})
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
