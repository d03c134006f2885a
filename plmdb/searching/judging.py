"""What every model's scoring shares: how its evidence joins the letters', and which of them sets the extent."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.models.statistics import LEAST_MODEL_LOG_CHANCE, LONGEST_PEPTIDE, LogChances, shared_out
from plmdb.scoring.alignment import Proteins
from plmdb.scoring.blosum import letter_log_chances
from plmdb.scoring.crops import CROP
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.searching.comparison import LetterComparison
from plmdb.searching.query import Query
from plmdb.searching.target import DatabaseSize

_SIGNIFICANT = math.log(1e-6)  # a chance that stands out in a proteome
CLOSE = math.log(1e-18)  # about 75 bits. Weaker letters often align only the most conserved part


class Judgement(NamedTuple):
    log_evalues: NDArray[np.float64]
    edges: NDArray[np.float64]
    by_letters: NDArray[np.bool_]  # whether they set the extent
    is_anchored: NDArray[np.bool_]  # or else, whether they bound it


def judge(by_model: LogChances, by_letters: LogChances, shorter_lengths: Any, size: DatabaseSize) -> Judgement:
    """`by_letters` is what `letter_chances` gives."""
    by_model, (by_letters, plain) = shared_out(by_model, by_letters, shorter_lengths)
    log_chances = -np.logaddexp(-by_model, -by_letters)
    is_close = by_letters < LEAST_MODEL_LOG_CHANCE
    edges = np.zeros(len(is_close))
    edges[is_close] = np.minimum(plain[is_close], LEAST_MODEL_LOG_CHANCE) - by_letters[is_close]
    sets_extent = (by_letters < CLOSE) | ((by_letters < np.minimum(by_model, 0)) & (by_model > _SIGNIFICANT))
    return Judgement(math.log(size.proteins) + log_chances, edges, sets_extent, by_letters < _SIGNIFICANT)


def letter_chances(comparison: LetterComparison, proteins: Proteins, size: DatabaseSize) -> NDArray[np.float64]:
    """`LetterChances` as two rows."""
    if not len(proteins.starts):
        return np.zeros((2, 0))
    mean_length = size.residues / size.proteins
    return np.array(letter_log_chances(comparison.letter_points(proteins), comparison.length, mean_length))


def needs_letters(query: Query, proteins: Proteins) -> NDArray[np.bool_]:
    """Where a gapless match speaks for the pair, or one of the two is a peptide."""
    seeds = SeedMatcher.of_one(query.letters).scores(proteins.residues.letters, proteins.starts, proteins.lengths)[:, 0]
    # Chance segments grow with the logarithm of the cells.
    is_seeded = seeds >= SEEDED + 3 * np.log(np.maximum(len(query.letters) * proteins.lengths / CROP**2, 1))
    return is_seeded | (np.minimum(proteins.lengths, len(query.letters)) <= LONGEST_PEPTIDE)
