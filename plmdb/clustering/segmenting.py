"""From the members' alignments to the segments that are embedded, and each protein's loans."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from plmdb.batching import chunks
from plmdb.clustering.joining import Joined, Rows
from plmdb.clustering.linear import distinct_rows
from plmdb.db.segments import SEGMENT
from plmdb.db.sequences import Sequences, append_digest_order, first_rows, sequence_digests
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY
from plmdb.storage.checked import spans
from plmdb.storage.draft import Draft
from plmdb.storage.scratch import Spool, sorted_records, zeros

_SHORTEST_STRETCH = 40  # residues. The model makes little of fewer, and they hold no domain
_CONTEXT = 5  # residues that are embedded on each side of a stretch


def _step_starts(sizes: Rows, counts: Rows, starts: Rows) -> Rows:
    """Where each step of some backtraces begins in one of the two proteins."""
    before = sizes.cumsum() - sizes
    return before + np.repeat(starts - before[counts.cumsum() - counts], counts)


def _loans_and_stretches(joined: Joined, sequences: Sequences) -> tuple[Rows, Rows]:
    """Each line is a member's row and then a loan, which names its representative by row, or a start and a length."""
    alignments, counts = joined.alignments, joined.alignments["step_count"]
    members, ends = alignments["target"], alignments["target_end"]
    operations, sizes = alignments["steps"] & 3, (alignments["steps"] >> 2).astype(np.int64)
    starts = _step_starts(sizes * (operations != QUERY_ONLY), counts, alignments["target_start"])
    origins = _step_starts(sizes * (operations != TARGET_ONLY), counts, alignments["query_start"])
    steps = np.column_stack([members.repeat(counts), starts, sizes, joined.representatives.repeat(counts), origins])
    stretches = np.vstack(
        [
            np.column_stack([members, 0 * members, alignments["target_start"]]),
            steps[operations == TARGET_ONLY, :3],
            np.column_stack([members, ends, sequences.lengths(members) - ends]),
        ]
    )
    return steps[operations == PAIR], stretches[stretches[:, 2] >= _SHORTEST_STRETCH]


class _Loans:
    """Of the distinct members, in the order in which they joined. Stretch i is named len(sequences) + i."""

    def __init__(self, sequences: Sequences, clusters: Iterable[Joined], draft: Draft) -> None:
        self.firsts, self.counts = (zeros((len(sequences),), np.int64) for _ in range(2))
        spool, bounds = Spool(np.uint32, draft.folder, (4,)), Spool(np.int64, draft.folder, (2,))
        for joined in clusters:
            loans, stretches = _loans_and_stretches(joined, sequences)
            rows, starts, lengths = stretches.T
            before = np.minimum(starts, _CONTEXT)
            names = len(sequences) + bounds.rows + np.arange(len(rows))
            loans = np.vstack([loans, np.column_stack([stretches, names, before])])
            stops = np.minimum(starts + lengths + _CONTEXT, sequences.lengths(rows))
            bounds.append(sequences.offsets[rows][:, None] + np.column_stack([starts - before, stops]))
            loans = loans[np.argsort(loans[:, 0], kind="stable")]  # the representative's come first
            members, firsts, counts = np.unique(loans[:, 0], return_index=True, return_counts=True)
            self.firsts[members], self.counts[members] = firsts + spool.rows, counts
            spool.append(loans[:, 1:])
        self.loans, self.stretch_bounds = spool.finish(), bounds.finish()

    def of(self, rows: Rows, lengths: Rows) -> tuple[Rows, Rows]:
        """As `Segments.loans`. A representative borrows from itself."""
        is_member, counts = self.counts[rows] > 0, np.maximum(self.counts[rows], 1)
        loans = np.column_stack([0 * rows, lengths, rows, 0 * rows]).repeat(counts, axis=0)
        loans[is_member.repeat(counts)] = self.loans[spans(self.firsts[rows], self.counts[rows])]
        return loans, counts


def _append_segments(draft: Draft, sequences: Sequences, starts: Rows, stops: Rows) -> None:
    segments = [sequences.residues[start:stop].tobytes() for start, stop in zip(starts, stops, strict=True)]
    draft.append_ends("offsets", "residues", stops - starts)
    draft.append("residues", np.frombuffer(b"".join(segments), np.uint8))
    draft.append("digests", sequence_digests(segments))


def _append_loans(draft: Draft, sequences: Sequences, found: _Loans, places: Rows) -> Iterator[list[Any]]:
    """Gives each segment's members as they come: its place, whether the member differs from it, and the row."""
    for run in chunks(range(len(sequences))):
        distinct = first_rows(sequences.layer, sequences.digests[run.start : run.stop])
        loans, counts = found.of(distinct, sequences.lengths(distinct))
        is_stretch, is_first = loans[:, SEGMENT] >= len(sequences), np.zeros(len(loans), bool)
        is_first[counts.cumsum() - counts] = True
        loans[:, SEGMENT] = places[loans[:, SEGMENT]]
        draft.append_ends("loan_offsets", "loans", counts)
        draft.append("loans", loans.astype(np.uint32))
        draft.append("protein_digests", sequences.digests[run.start : run.stop])
        draft.append("homes", loans[is_first, SEGMENT].astype(np.uint32))
        columns = loans[:, SEGMENT], (found.counts[distinct] > 0).repeat(counts), np.repeat(run, counts)
        yield [column[is_first | is_stretch] for column in columns]


def append_segments(draft: Draft, sequences: Sequences, clusters: Iterable[Joined]) -> dict[str, Any]:
    """The arrays of `Segments`. Gives those of its facts that follow from them."""
    found = _Loans(sequences, clusters, draft)
    places = zeros((len(sequences) + len(found.stretch_bounds),), np.int64)
    for run in chunks(range(len(sequences))):
        rows = distinct_rows(sequences, run)
        rows = rows[found.counts[rows] == 0]
        places[rows] = draft.rows("digests") + np.arange(len(rows))
        _append_segments(draft, sequences, sequences.offsets[rows], sequences.offsets[rows + 1])
    representatives = draft.rows("digests")
    for run in chunks(range(len(found.stretch_bounds))):
        places[len(sequences) :][run.start : run.stop] = np.array(run) + representatives
        _append_segments(draft, sequences, *found.stretch_bounds[run.start : run.stop].T)
    append_digest_order(draft)
    previous = -1
    for segments, _, rows in sorted_records(_append_loans(draft, sequences, found, places), ["i8", "u1", "u4"], None):
        draft.append("member_offsets", draft.rows("members") + np.flatnonzero(np.diff(segments, prepend=previous)))
        draft.append("members", rows)
        previous = segments[-1]
    draft.append("member_offsets", np.array([draft.rows("members")]))
    return {"representatives": representatives, "content": draft.checksum("digests")}
