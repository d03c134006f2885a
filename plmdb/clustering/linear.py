"""Cluster close sequences in linear time: longest first, each joins a representative or becomes one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.clustering.joining import Joined, Rows, join
from plmdb.db.sequences import MAX_RESIDUES, Sequences, first_rows
from plmdb.kernels.representatives import BUCKET, WORD_LETTERS, WordTable, join_or_lead
from plmdb.options import AlignOptions
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.scoring.seeds import letter_groups
from plmdb.storage.checked import readable
from plmdb.storage.scratch import sorted_records, spooled, zeros

UNDECIDED, REPRESENTATIVE, MEMBER = range(3)
_PROTEINS_AT_ONCE = 4096
_MOST_WORDS = 2**28  # that are looked up; in a larger input they are sampled,
_MOST_SAMPLING = 16  # but never more thinly than this
_WORDS_PER_SLOT = 8  # in a large table. Few are a representative's, and old ones belong to much longer proteins
_SMALL_TABLE = 2**21
_CHOICES = 3  # representatives that a protein tries after one look
_MOST_LOOKS = 6
_TALLIES = 2**14


class _Representatives:
    def __init__(self, sequences: Sequences, criteria: AlignOptions) -> None:
        residues = len(sequences.residues)
        sampling = min(-(-residues // _MOST_WORDS), _MOST_SAMPLING)
        slots = max(min(2 * residues, _SMALL_TABLE), residues // sampling // _WORDS_PER_SLOT, BUCKET)
        entries = zeros((2 ** (slots - 1).bit_length() // BUCKET, BUCKET), np.int64).reshape(-1)
        hashes, positions = np.zeros((2, 2 * MAX_RESIDUES), np.int64)
        self._table = WordTable(
            entries, letter_groups(), sampling, hashes, positions, np.zeros((_TALLIES, 4), np.int64)
        )
        self._sequences, self._rows = sequences, zeros((len(sequences) + 1,), np.int64)
        self._count, self._looks = 0, 1
        # Half of the words that the least identity would leave, if changes fell at random.
        self._vote_share = criteria.min_seq_id**WORD_LETTERS * criteria.coverage / sampling / 2

    def look(self, rows: Rows, tried: Rows, must_lead: bool) -> Rows:
        """[protein, choice], filled up with -1. A protein without any choice has become a representative."""
        starts, lengths = self._sequences.offsets[rows], self._sequences.lengths(rows)
        (letters,) = readable(starts, starts + lengths, self._sequences.residues)
        best, least_votes = np.zeros((len(rows), _CHOICES, 2), np.int64), 2 + (self._vote_share * lengths).astype(int)
        if must_lead:
            tried = np.full(len(rows), len(self._rows))
        join_or_lead(self._table, letters, starts, lengths, self._looks, self._count, tried, least_votes, best)
        leaders = rows[best[:, 0, 0] == 0]
        self._rows[self._count + 1 : self._count + 1 + len(leaders)] = leaders
        self._count, self._looks = self._count + len(leaders), self._looks + len(rows)
        return np.where(best[..., 0] > 0, self._rows[best[..., 0]], -1)


def distinct_rows(sequences: Sequences, rows: range) -> Rows:
    """Those that are the first with their sequence."""
    firsts = first_rows(sequences.layer, sequences.digests[rows.start : rows.stop])
    return firsts[firsts == rows]


def _longest_first(sequences: Sequences, roles: NDArray[np.uint8], role: int) -> Iterator[Rows]:
    distinct = (distinct_rows(sequences, run) for run in chunks(range(len(sequences))))
    chosen = (rows[roles[rows] == role] for rows in distinct)
    keys: Iterator[list[Any]] = ([MAX_RESIDUES - sequences.lengths(rows), rows] for rows in chosen)
    for _, rows in sorted_records(keys, ["i4", "i8"], None):
        yield from (rows[run.start : run.stop] for run in chunks(range(len(rows)), _PROTEINS_AT_ONCE))


def _settle(
    sequences: Sequences, rows: Rows, representatives: _Representatives, criteria: AlignOptions, workers: Workers
) -> Iterator[Joined]:
    """A protein that can join none of its choices looks again, among the representatives that are new."""
    tried = np.zeros(len(rows), np.int64)
    for look in range(_MOST_LOOKS + 1):
        choices = representatives.look(rows, tried, must_lead=look == _MOST_LOOKS)
        is_waiting = choices[:, 0] >= 0
        for choice in choices.T:
            if (is_trying := is_waiting & (choice >= 0)).any():
                yield (joined := join(sequences, choice[is_trying], rows[is_trying], criteria, workers))
                is_waiting &= ~np.isin(rows, joined.alignments["target"])
        rows, tried = rows[is_waiting], tried[is_waiting]


def near_copies(
    sequences: Sequences, criteria: AlignOptions, workers: Workers, roles: NDArray[np.uint8] | None = None
) -> Iterator[Joined]:
    """A distinct sequence that is in none of these is a representative, unless `roles` has it as a member."""
    representatives = _Representatives(sequences, criteria)
    roles = zeros((len(sequences),), np.uint8) if roles is None else roles
    for rows in _longest_first(sequences, roles, REPRESENTATIVE):
        representatives.look(rows, np.zeros_like(rows), must_lead=True)
    with progress("Clustering", len(sequences.residues), "residues") as bar:
        for rows in _longest_first(sequences, roles, UNDECIDED):
            yield from _settle(sequences, rows, representatives, criteria, workers)
            bar.update(int(sequences.lengths(rows).sum()))


def representatives_of(sequences: Sequences, criteria: AlignOptions, workers: Workers) -> Rows:
    """The row of each protein's representative."""
    found = spooled(map(np.array, chunks(range(len(sequences)))), np.int64, None)
    for joined in near_copies(sequences, criteria, workers):
        found[joined.alignments["target"]] = joined.representatives
    for run in chunks(range(len(sequences))):
        found[run.start : run.stop] = found[first_rows(sequences.layer, sequences.digests[run.start : run.stop])]
    return found
