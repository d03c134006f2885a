"""Which proteins a student sees, and in which order. A longer run begins with those of a shorter one."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from plmdb.clustering.joining import NEAR_COPIES
from plmdb.clustering.linear import representatives_of
from plmdb.db.sequences import Sequences
from plmdb.encoders.pieces import PIECE_TOKENS
from plmdb.parallel import Workers
from plmdb.readers.text import read_text
from plmdb.training import decoys
from plmdb.training.proteins import scope_domains

_STRUCTURE_TABLES = ["scope/scop2_train.tsv.gz", "cath/train.tsv.gz", "chains/train.tsv.gz"]
_STRUCTURE_SHARE = 0.45  # of the proteins, while they last. They hold more folds for their length than the others
_WHOLE_SHARE, _DECORATED_SHARE, _DECOY_SHARE = 0.12, 0.04, 0.02
_SHORTEST_CROP, _LONGEST_CROP = 25, 400


def _column(path: Path, name: str) -> list[bytes]:
    with read_text(path) as file:
        return [row[name].upper().encode() for row in csv.DictReader(file, delimiter="\t")]


def structure_sequences(data: Path, share: float) -> tuple[list[bytes], int]:
    """Of domains and chains with known structures, and how many of the first ones the E-values are fitted on."""
    domains = scope_domains(data, share, np.random.default_rng(0))
    halves = [[domain.sequence for domain in domains if domain.half == half] for half in (0, 1)]
    others = [protein for name in _STRUCTURE_TABLES for protein in _column(data / name, "seq")]
    return [*halves[1], *halves[0], *others[:: round(1 / share)]], len(halves[1])


def one_of_each_cluster(sequences: Sequences, held_out: int, workers: Workers) -> list[bytes]:
    """Of near copies, except for the clusters of the first `held_out` rows."""
    representatives = representatives_of(sequences, NEAR_COPIES, workers)
    return [sequences[row] for row in np.setdiff1d(representatives, representatives[:held_out])]


def _cropped(rng: Generator, protein: bytes) -> bytes:
    """Short pieces cost less, and users search fragments too."""
    is_whole = rng.random() < _WHOLE_SHARE
    length = PIECE_TOKENS - 2 if is_whole else int(rng.integers(_SHORTEST_CROP, _LONGEST_CROP))
    start = rng.integers(max(len(protein) - length, 0) + 1)
    return protein[start : start + length]


def curriculum(with_structures: Sequence[bytes], unlabelled: Sequences, seed: int) -> Iterator[bytes]:
    """It has no end: the unlabelled proteins come again, cropped anew."""
    rng = np.random.default_rng(seed)
    structures = (with_structures[row] for row in rng.permutation(len(with_structures)))
    rows = itertools.chain.from_iterable(map(rng.permutation, itertools.repeat(len(unlabelled))))
    while True:
        protein = (rng.random() < _STRUCTURE_SHARE and next(structures, b"")) or _cropped(rng, unlabelled[next(rows)])
        if rng.random() < _DECORATED_SHARE:
            protein = decoys.decorated(rng, protein)
        yield protein[: PIECE_TOKENS - 2]
        if rng.random() < _DECOY_SHARE:
            yield decoys.stretch(rng, 30, 300)
        if rng.random() < _DECOY_SHARE / 2:
            yield decoys.shuffled(rng, protein[:_LONGEST_CROP])
