"""An index of sampled words, so that close homologs are found without reading every target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.scoring.seeds import letter_groups
from plmdb.storage.checked import spans

WORD = 8  # letters of four bits
STRIDE = 4
_COMMONEST = 2**13  # a word in more targets than this tells little, and costs much
_ROW_BITS = np.uint64(32)


def _words(letters: NDArray[np.uint8], starts: NDArray[Any]) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """In the high half of a key, and whether all their letters match something."""
    groups = letter_groups().astype(np.uint8)[letters]
    words, is_valid = np.zeros(len(starts), np.uint32), np.ones(len(starts), bool)
    for i in range(WORD):
        group = groups[i:][starts]
        words, is_valid = words << 4 | group, is_valid & (group > 0)
    return words.astype(np.uint64) << _ROW_BITS, is_valid


def word_keys(letters: NDArray[np.uint8], lengths: NDArray[np.int64], first_row: int) -> NDArray[np.uint64]:
    """Word and row, for every few positions of proteins that lie back to back. Sorted, these are the index."""
    counts = ((lengths - WORD) // STRIDE + 1).clip(0)
    words, is_valid = _words(
        letters, STRIDE * spans(0 * counts, counts) + np.repeat(lengths.cumsum() - lengths, counts)
    )
    return (words | np.repeat(np.arange(len(counts), dtype=np.uint64) + np.uint64(first_row), counts))[is_valid]


def sharing_words(keys: NDArray[np.uint64], query: NDArray[np.uint8], count: int) -> NDArray[np.int64]:
    """The `count` rows that share the most words with the query."""
    words, is_valid = _words(query, np.arange(len(query) - WORD + 1))
    words = np.unique(words[is_valid])
    starts = keys.searchsorted(words)
    sizes = keys.searchsorted(words + (np.uint64(1) << _ROW_BITS)) - starts
    used = (sizes > 0) & (sizes <= _COMMONEST)
    rows, shared = np.unique(keys[spans(starts[used], sizes[used])].astype(np.uint32), return_counts=True)
    return np.sort(rows[np.argsort(-shared, kind="stable")[:count]]).astype(np.int64)
