"""A model's profile head, which predicts the letters of a query's homologs, and the statistics of its scores."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.models import records
from plmdb.models.heads import Floats
from plmdb.models.statistics import Statistics
from plmdb.scoring.predicted import NAT, USUAL_SHARES, WIDTH

SHIPPED_PROFILES = Path(__file__).parent / "profile-heads"
LETTERS = 32
_CELL_NATS = 1.5  # times the logarithm of the cells: about how a sum grows by chance
_BIASED = 8  # nats by which reversed targets seldom exceed that


@dataclass(frozen=True)
class ProfileHead:
    """A linear map and one hidden layer, side by side."""

    layers: NDArray[np.int64]
    projection: NDArray[np.float16]  # [layer * feature, output + hidden]
    by_letter: Floats  # [letter & 31, output + hidden]
    output: Floats  # [hidden, output]: the amino acids, the gaps, and what every letter earns besides

    @cached_property
    def _projection(self) -> Floats:
        return self.projection.astype(np.float32)

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(records.to_bytes(self))

    def __call__(self, sequence: bytes, normed: Floats) -> NDArray[np.int8]:
        """[residue, WIDTH]: log odds in NATs."""
        letters = np.frombuffer(sequence, np.uint8) % LETTERS
        projected = normed.reshape(len(normed), -1) @ self._projection + self.by_letter[letters]
        outputs = projected[:, : WIDTH + 1] + np.maximum(projected[:, WIDTH + 1 :], 0) @ self.output
        log_odds, of_letters = outputs[:, :WIDTH], outputs[:, : len(USUAL_SHARES)]
        of_letters += (outputs[:, WIDTH] - np.log(np.exp(of_letters, dtype=np.float64) @ USUAL_SHARES))[:, None]
        return np.rint(NAT * log_odds).clip(-127, 127).astype(np.int8)


@dataclass(frozen=True)
class ProfileModel:
    head: ProfileHead
    statistics: Statistics


@cache
def profile_model(name: str) -> ProfileModel | None:
    path = SHIPPED_PROFILES / f"{name}.safetensors"
    return records.from_bytes(ProfileModel, path.read_bytes(), path) if path.exists() else None


def excess(log_sum: Any, query_length: Any, target_length: Any) -> Any:
    """Over what chance gives proteins of these lengths."""
    return log_sum - _CELL_NATS * np.log(query_length * target_length)


def profile_evidence(length: int, target_lengths: Any, sums: NDArray[Any], backward_sums: Any = None) -> NDArray[Any]:
    """[pair, feature], for `Statistics`. What the profile also earns backwards is composition, or a period."""
    backwards = 0 * sums if backward_sums is None else excess(backward_sums, length, target_lengths)
    sizes = np.log([np.full(len(sums), length), target_lengths]) - 5
    return np.column_stack(
        [excess(sums, length, target_lengths), backwards, np.logaddexp(0, backwards - _BIASED), *sizes]
    )
