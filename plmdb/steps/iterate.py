"""Search again with a profile of each query's confident hits.

Three things hold drift back: a hit adds only the residues that it aligns, every profile
is built afresh on the query's own residues, and hits join only below a strict E-value.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.scoring.alignment import Residues
from plmdb.scoring.hits import Columns, Hits
from plmdb.scoring.neighbours import nearest
from plmdb.scoring.profiles import member_weights, profile_codes, profile_vectors
from plmdb.steps.align import QueryAligner, each_query, scoring_name
from plmdb.steps.scorers import CodeScorer, Probe
from plmdb.steps.sides import Sides

_INCLUSION_EVALUE = 0.1
_MOST_MEMBERS = 30
_LEAST_COVERAGE = 0.6  # of a hit whose vector joins: the rest of it may be other domains


def _profile(sides: Sides, scorer: CodeScorer, query: Probe, members: NDArray[Any]) -> Probe:
    assert query.vectors
    target, heads = sides.target, sides.recipe.calibration.heads
    starts, lengths = target.sequences.offsets[members], target.sequences.lengths(members)
    traces = query.aligner.traces(scorer.targets, starts, lengths)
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


def iterated_hits(sides: Sides, batches: Iterable[Hits]) -> Iterator[Hits]:
    if scoring_name(sides) != "codes":
        raise PlmdbError("--num-iterations needs a calibrated embedding and --scoring codes")
    options, scorer = sides.options, CodeScorer(sides, max(sides.options.evalue, _INCLUSION_EVALUE))
    aligner, vectors, count = (QueryAligner(sides, scorer), sides.target.embedding.vectors, len(sides.target.sequences))

    def iterate(row: int, columns: Columns) -> Columns:
        probe = query = scorer.probe(row)
        rows, members = columns["target"].astype(np.int64), np.zeros(0, np.int64)
        verdict = scorer.verdict(probe, rows)
        for _ in range(options.num_iterations - 1):
            ranked = np.lexsort((rows, verdict.log_evalues))
            confident = rows[ranked[verdict.log_evalues[ranked] < math.log(_INCLUSION_EVALUE)]]
            confident = confident[~sides.identical(row, confident)]
            # Spread over the whole list, or a large family's closest members would be all there is.
            chosen = np.sort(confident[:: max(1, math.ceil(len(confident) / _MOST_MEMBERS))])
            if not len(chosen) or np.array_equal(chosen, members):
                break
            members, probe = chosen, _profile(sides, scorer, query, chosen)
            assert probe.vectors
            if options.candidates in ("both", "vectors"):
                rows = np.union1d(rows, nearest(probe.vectors, vectors, 0, count, options.max_seqs)[0][0])
            verdict = scorer.verdict(probe, rows)
        return aligner.report(probe, {"target": rows}, verdict)

    return each_query(sides, batches, iterate)
