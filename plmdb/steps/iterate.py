"""Search again with a profile of each query's confident hits.

Against drift: a hit adds only the residues that it aligns, every profile is built afresh on the
query's own residues, and no hit gains from a profile that it is part of.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.parallel import chunks
from plmdb.scoring.alignment import Residues
from plmdb.scoring.hits import Columns, Hits
from plmdb.scoring.neighbours import Neighbours, Vectors, best_of, nearest
from plmdb.scoring.profiles import member_weights, profile_codes, profile_vectors
from plmdb.steps.align import QueryAligner, aligning, scoring_name
from plmdb.steps.candidates import Work
from plmdb.steps.scorers import CodeScorer, Probe, Verdict
from plmdb.steps.sides import Sides

_CONFIDENT = 0.01
_DOUBTFUL = 0.3
_MOST_MEMBERS = 30
_LEAST_COVERAGE = 0.6  # of a hit whose vector joins: the rest of it may be other domains


def _profile(sides: Sides, scorer: CodeScorer, query: Probe, members: NDArray[Any]) -> Probe:
    assert query.vectors
    target, heads = sides.target, sides.recipe.calibration.heads
    starts, lengths = target.sequences.offsets[members], target.sequences.lengths(members)
    traces = scorer.path_scoring.aligner(query.residues).traces(scorer.targets, starts, lengths)
    vectors = np.vstack([query.vectors.whole(0), target.embedding.whole(members)])
    weights = member_weights(vectors)
    residues = Residues(
        query.residues.letters, profile_codes(query.residues.codes, scorer.targets.codes, starts, traces, weights)
    )
    covered = np.r_[True, traces.target_end - traces.target_start > _LEAST_COVERAGE * lengths]
    return Probe(
        query.row,
        residues,
        scorer.scoring.aligner(residues),
        profile_vectors(query.vectors, vectors, weights * covered, heads.vectors.rescaled),
        query.traits._replace(repetitiveness=np.float32(heads.repetitiveness(residues))),
    )


def _iterator(sides: Sides) -> Work:
    options, scorer = sides.options, CodeScorer(sides, max(sides.options.evalue, _CONFIDENT))
    aligner, vectors, count = QueryAligner(sides, scorer), sides.target.embedding.vectors, len(sides.target.sequences)
    # A last profile of doubtful hits improves the order of weak ones. It cannot make any hit confident.
    cutoffs = [_CONFIDENT] * (options.num_iterations - 1) + [_DOUBTFUL] * (options.evalue > _CONFIDENT)

    def neighbours(profile: Vectors) -> list[Neighbours]:
        if index := sides.target.index:
            return index.nearest(profile, vectors, options.max_seqs, options.probes)
        parts = [nearest(profile, vectors, rows.start, rows.stop, options.max_seqs)[0] for rows in chunks(range(count))]
        return [best_of(parts, options.max_seqs)]

    def iterate(row: int, columns: Columns) -> Columns:
        probe = query = scorer.probe(row)
        rows, members = columns["target"].astype(np.int64), np.zeros(0, np.int64)
        log_evalues, by_letters = scorer.verdict(probe, rows)
        for cutoff in cutoffs:
            ranked = np.lexsort((rows, log_evalues))
            passing = ranked[(log_evalues[ranked] < math.log(cutoff)) & ~sides.identical(row, rows[ranked])]
            # Spread over the whole list, or a large family's closest members would be all there is.
            chosen = np.sort(passing[:: max(1, math.ceil(len(passing) / _MOST_MEMBERS))])
            weakest = log_evalues[chosen].max(initial=-np.inf)
            if not len(chosen) or np.array_equal(chosen, members) or weakest < math.log(_CONFIDENT) < math.log(cutoff):
                continue
            members, profile = chosen, _profile(sides, scorer, query, rows[chosen])
            assert profile.vectors
            if options.candidates in ("both", "vectors"):
                new = np.setdiff1d(neighbours(profile.vectors)[0][0], rows)
                rows, log_evalues = np.r_[rows, new], np.r_[log_evalues, np.full(len(new), np.inf)]
                by_letters = np.r_[by_letters, np.zeros(len(new), bool)]
            found = scorer.verdict(profile, rows).log_evalues
            found[members] = np.inf
            if cutoff == _CONFIDENT:
                probe = profile
            else:  # a hit is no surer than the profile that found it
                found = np.logaddexp(found, weakest)
            log_evalues = np.minimum(log_evalues, found)
        return aligner.report(probe, {"target": rows}, Verdict(log_evalues, by_letters))

    return iterate


def iterated_hits(sides: Sides, batches: Iterable[Hits]) -> Iterator[Hits]:
    if scoring_name(sides) != "codes":
        raise PlmdbError("--num-iterations needs a calibrated embedding and --scoring codes")
    return aligning(sides, batches, _iterator)
