"""Align proteins with the representatives that they might join."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched
from plmdb.db.sequences import Sequences
from plmdb.options import NEAR_COVERAGE, NEAR_IDENTITY, AlignOptions
from plmdb.parallel import Workers
from plmdb.scoring.alignment import BLOSUM62, Proteins, Residues, Traces
from plmdb.scoring.blosum import letter_log_chances
from plmdb.scoring.hits import Columns, take
from plmdb.scoring.reporting import passes_filters, trace_columns

Rows = NDArray[np.int64]
NEAR_COPIES = AlignOptions(min_seq_id=NEAR_IDENTITY, coverage=NEAR_COVERAGE, cov_mode=1)
_MOST_CHANCE = 1e-9  # of a pair's score: short proteins reach any identity by chance
_USUAL_LENGTH = 350
_CELLS_PER_TASK = 2**23


class Joined(NamedTuple):
    """Members, each aligned as the target of its representative."""

    representatives: Rows
    alignments: Columns  # `target` holds the members


def join(
    sequences: Sequences, representatives: Rows, members: Rows, criteria: AlignOptions, workers: Workers
) -> Joined:
    """Those of the pairs, of which there must be some, that meet the criteria."""
    order = np.argsort(representatives, kind="stable")
    representatives, members = representatives[order], members[order]
    lengths, member_lengths = sequences.lengths(representatives), sequences.lengths(members)
    proteins = Proteins(Residues.plain(sequences.residues), sequences.offsets[members], member_lengths).loaded()
    bounds = [*np.unique(representatives, return_index=True)[1].tolist(), len(members)]
    cells = np.r_[0, (lengths * member_lengths).cumsum()].tolist()

    def trace(group: Any) -> Traces:
        letters = sequences.letters(representatives[group.start])
        return BLOSUM62.aligner(Residues.plain(letters)).traces(*proteins.take(group))

    tasks = batched(
        map(slice, bounds, bounds[1:]), lambda group: cells[group.stop] - cells[group.start], _CELLS_PER_TASK
    )
    parts = [traces for task in workers.map(lambda task: list(map(trace, task)), tasks) for traces in task]
    alignments = trace_columns(Traces._make(map(np.concatenate, zip(*parts, strict=True))), 1) | {"target": members}
    log_chances = letter_log_chances(alignments["raw_score"], member_lengths, _USUAL_LENGTH).chances
    is_close = passes_filters(alignments, lengths, member_lengths, criteria) & (log_chances < math.log(_MOST_CHANCE))
    return Joined(representatives[is_close], take(alignments, np.flatnonzero(is_close)))
