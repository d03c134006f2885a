"""A table of the representatives' spaced words, in which each protein looks for one to join.

A bucket is one cache line and forgets its oldest word, so a look costs the same however many proteins there are.
"""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.simd import helper, inline, kernel, prefetch

BUCKET = 8
WORD_LETTERS = 7
_PATTERN = 0xFF0F00FF0FF  # the groups of the last eleven letters that count
_SPAN = 11
_MIX = 0x61C8864680B583EB
_POSITION_BITS, _CHECK_BITS = 17, 14  # an entry is its representative's number, a position and a check of the word
_BAND = 24  # words on diagonals this close support each other
_AHEAD = 12  # words whose buckets are being fetched


class WordTable(NamedTuple):
    entries: Any  # [bucket * BUCKET], the newest first; a power of two
    groups: Any  # a letter's group, from 1; 0 if it matches nothing
    sampling: int  # one word in so many is used
    # Working memory:
    hashes: Any
    positions: Any
    tallies: Any  # [slot, 4]: the look that used it last, a representative, its last diagonal and its votes


@helper
def _sample_words(table: WordTable, letters: Any) -> int:
    count = window = valid = 0
    for position in range(len(letters)):
        group = table.groups[np.uint64(letters[position])]
        window, valid = window << 4 | group, (valid + 1) * (group != 0)
        mixed = (window & _PATTERN) * _MIX
        mixed = ((mixed ^ mixed >> 29) * _MIX >> 8) & (2**56 - 1)
        table.hashes[count], table.positions[count] = mixed, position
        count += (valid >= _SPAN) & ((mixed & 0xFF) * table.sampling < 0x100)
    return count


@inline
def _bucket(table: WordTable, word: int) -> int:
    return int((table.hashes[word] >> 22) * BUCKET & (len(table.entries) - 1))


@inline
def _check(table: WordTable, word: int) -> int:
    return int(table.hashes[word] >> 8 & (2**_CHECK_BITS - 1))


@helper
def _insert(table: WordTable, words: int, number: int) -> None:
    for word in range(words):
        prefetch(table.entries, _bucket(table, word + _AHEAD))
        at = _bucket(table, word)
        entry = (number << _POSITION_BITS | table.positions[word]) << _CHECK_BITS | _check(table, word)
        for slot in range(at, at + BUCKET):
            entry, table.entries[slot] = table.entries[slot], entry


@inline
def _rank(best: Any, number: int, votes: int) -> None:
    """`best` is [place, (number, votes)]. A representative's votes only rise."""
    place = 0
    while place < len(best) - 1 and best[place, 0] != number:
        place += 1
    while place and best[place - 1, 1] < votes:
        best[place, 0], best[place, 1] = best[place - 1, 0], best[place - 1, 1]
        place -= 1
    best[place, 0], best[place, 1] = number, votes


@helper
def _vote(table: WordTable, words: int, look: int, tried: int, least_votes: int, best: Any) -> None:
    for word in range(words):
        prefetch(table.entries, _bucket(table, word + _AHEAD))
        at, check = _bucket(table, word), _check(table, word)
        for slot in range(at, at + BUCKET):
            entry = table.entries[slot]
            number = entry >> _POSITION_BITS + _CHECK_BITS
            if number <= tried:
                break
            if entry & (2**_CHECK_BITS - 1) != check:
                continue
            diagonal = (entry >> _CHECK_BITS & (2**_POSITION_BITS - 1)) - table.positions[word]
            tally = table.tallies[number & (len(table.tallies) - 1)]
            if tally[0] == look and tally[1] == number:
                tally[3] += abs(diagonal - tally[2]) <= _BAND
                tally[2] = diagonal
                if tally[3] >= least_votes and tally[3] > best[-1, 1]:
                    _rank(best, number, tally[3])
            elif tally[0] != look or tally[3] < 2:
                tally[0], tally[1], tally[2], tally[3] = look, number, diagonal, 1


@kernel
def join_or_lead(
    table: WordTable,
    letters: Any,
    starts: Any,
    lengths: Any,
    first_look: int,
    leaders: int,
    tried: Any,
    least_votes: Any,
    best: Any,
) -> None:
    """Give each protein, in turn, its `best` representatives among those numbered above `tried`, which is updated.

    One that has none becomes the representative after the `leaders` that there are. They are numbered from 1.
    """
    for k in range(len(starts)):
        words = _sample_words(table, letters[starts[k] : starts[k] + lengths[k]])
        _vote(table, words, first_look + k, tried[k], least_votes[k], best[k])
        tried[k] = leaders
        if not best[k, 0, 0]:
            leaders += 1
            _insert(table, words, leaders)
