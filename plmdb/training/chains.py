"""TM-scores among whole PDB chains, for an SS-predictor: of random pairs, and of those that share a fold."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.progress import progress
from plmdb.readers.text import read_text
from plmdb.scoring.tmalign import Task, superposed
from plmdb.storage.atomic import replacing
from plmdb.storage.digests import fingerprint

_SHORTEST, _LONGEST = 30, 400
_RELATED_LEVELS = (3, 4)  # of CATH: the fold and the superfamily
_PAIRS_AT_ONCE = 500
_ANGSTROMS = 0.01  # in a stored unit


class Chain(NamedTuple):
    sequence: bytes
    superfamilies: list[str]
    points: NDArray[np.float64]


def read_chains(data: Path, share: float) -> list[Chain]:
    with np.load(data / "chains/train.npz") as arrays, read_text(data / "chains/train.tsv.gz") as file:
        points, rows = arrays["calpha"], list(csv.DictReader(file, delimiter="\t"))[:: round(1 / share)]
    return [
        Chain(
            row["seq"].upper().encode(),
            re.findall(r"\d+\.\d+\.\d+\.\d+", row["cath"]),
            _ANGSTROMS * points[int(row["offset"]) :][: len(row["seq"])],
        )
        for row in rows
        if _SHORTEST <= len(row["seq"]) <= _LONGEST
    ]


def chosen_pairs(chains: Sequence[Chain]) -> NDArray[np.int64]:
    """[pair, 2]. Each chain gets the same number, so that no large fold decides."""
    rng, groups = np.random.default_rng(0), defaultdict(list)
    for row, chain in enumerate(chains):
        for label in chain.superfamilies:
            for level in _RELATED_LEVELS:
                groups[tuple(label.split(".")[:level])].append(row)
    rings = [list(range(len(chains))), *groups.values()]
    pairs = np.concatenate([np.column_stack([ring, np.roll(ring, 1)]) for ring in map(rng.permutation, rings)])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)


def tm_scores(chains: Sequence[Chain], pairs: NDArray[np.int64], cache: Path, processes: int) -> NDArray[np.float32]:
    """The mean of the two normalisations."""
    scores = []
    with progress("TM-align", len(pairs), "pairs") as bar:
        for run in chunks(range(len(pairs)), _PAIRS_AT_ONCE):
            both = [(chains[first], chains[second]) for first, second in pairs[run]]
            path = cache / f"tm-{fingerprint([[chain.sequence.decode() for chain in pair] for pair in both])}.npy"
            if not path.exists():
                found = superposed([Task(first.points, second.points) for first, second in both], processes)
                with replacing(path) as scratch, scratch.open("wb") as file:
                    np.save(file, np.array([(own.by_query + own.by_target) / 2 for own in found], np.float32))
            scores.append(np.load(path))
            bar.update(len(run))
    return np.concatenate(scores)
