"""Find gapless matches that hold a shared word, by streaming targets past a table of the queries' words."""

from typing import Any, NamedTuple

import numpy as np

from plmdb.kernels.simd import brief_kernel, inline, kernel

WORD = 6
_WORD_MASK = 16**WORD - 1
_MOST_REPEATS = 4  # of a word in one query; more would make repeats cost the square of their length
_DROP = 20
SEGMENT_COST = 35  # about what a chance word scores


class Words(NamedTuple):
    letters: Any  # the queries, back to back
    offsets: Any
    owners: Any  # each position's query
    groups: Any  # a letter's group, from 1; 0 if it matches nothing
    scores: Any  # [letter & 31, letter & 31]
    words: Any  # the word that ends at each position
    present: Any  # a bit for each finer hash: most words stop here, within the cache
    heads: Any  # by hash, the last position + 1
    earlier: Any  # the position + 1 before it with the same hash
    reached: Any  # for each diagonal, where its last segment ended


@inline
def _slot(word: int, table: Words) -> Any:
    return np.uint64((word * 0x9E3779B1 >> 20) & (len(table.heads) - 1))


@inline
def _bit(word: int, table: Words) -> tuple[Any, int]:
    mixed = word * 0x9E3779B1 >> 17
    return np.uint64(mixed >> 6 & (len(table.present) - 1)), 1 << (mixed & 63)


@brief_kernel
def index_words(table: Words) -> None:
    for query in range(len(table.offsets) - 1):
        word = valid = 0
        for at in range(table.offsets[query], table.offsets[query + 1]):
            group = table.groups[table.letters[at]]
            word, valid = (word << 4 | group) & _WORD_MASK, (valid + 1) * (group != 0)
            repeats, other = 0, table.heads[_slot(word, table)]
            while other > table.offsets[query]:
                repeats += table.words[other - 1] == word
                other = table.earlier[other - 1]
            if valid >= WORD and repeats < _MOST_REPEATS:
                table.words[at], table.earlier[at] = word, table.heads[_slot(word, table)]
                table.heads[_slot(word, table)] = at + 1
                place, bit = _bit(word, table)
                table.present[place] |= bit


@inline
def _extend(table: Words, targets: Any, i: int, j: int, step: int, room: int) -> tuple[int, int]:
    total = best = length = 0
    for k in range(room):
        total += table.scores[table.letters[i + k * step] & 31, targets[j + k * step] & 31]
        if total > best:
            best, length = total, k + 1
        elif total < best - _DROP:
            break
    return best, length


@kernel
def match_words(table: Words, targets: Any, starts: Any, lengths: Any, out: Any) -> None:
    """Add to out[target, query] what each of the pair's segments scores above SEGMENT_COST."""
    clock = 0  # counts the residues of all targets, so `reached` never needs clearing
    for target in range(len(starts)):
        start, stop, word = starts[target], starts[target] + lengths[target], 0
        for j in range(start, stop):
            clock += 1
            word = (word << 4 | table.groups[np.uint64(targets[np.uint64(j)])]) & _WORD_MASK
            place, bit = _bit(word, table)
            if not table.present[place] & bit:
                continue
            entry = table.heads[_slot(word, table)]
            while entry:
                i, entry = entry - 1, table.earlier[entry - 1]
                diagonal = (i - clock) & (len(table.reached) - 1)
                if table.words[i] == word and table.reached[diagonal] < clock:
                    query = table.owners[i]
                    left, _ = _extend(table, targets, i, j, -1, min(i - table.offsets[query], j - start) + 1)
                    right, length = _extend(
                        table, targets, i + 1, j + 1, 1, min(table.offsets[query + 1] - i, stop - j) - 1
                    )
                    table.reached[diagonal] = clock + length
                    out[target, query] += max(left + right - SEGMENT_COST, 0)
