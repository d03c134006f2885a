"""The hits of a run of queries, as columns. Every search step takes and gives these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.storage.checked import spans

Columns = dict[str, NDArray[Any]]

COLUMN_TYPES = {
    "target": np.uint32,
    "prefilter_score": np.float32,
    "similarity": np.float32,
    "tm_score": np.float32,
    "evalue": np.float64,
    "bits": np.float32,
    "probability": np.float32,
    "raw_score": np.float32,
    "query_start": np.int32,
    "query_end": np.int32,
    "target_start": np.int32,
    "target_end": np.int32,
    "pairs": np.int32,
    "identities": np.int32,
    "gap_opens": np.int32,
    "step_count": np.int32,
    "steps": np.uint32,  # the backtraces back to back: step_count values for each hit
    "confidence": np.uint8,  # for each pair of residues, its chance out of 255
}


class Ragged(NamedTuple):
    """Describes a column that has several values for each hit."""

    counts: str  # the column that says how many
    offsets: str  # the file of a result that divides it among the queries


RAGGED = {"steps": Ragged("step_count", "step_offsets"), "confidence": Ragged("pairs", "confidence_offsets")}
HITS_PER_BATCH = 2**15
PAIR_COLUMNS = ("target", "prefilter_score", "similarity", "tm_score")
_POSITIONS = ("query_start", "query_end", "target_start", "target_end")
ALIGNED_COLUMNS = ("target", "bits", "evalue", *_POSITIONS, "pairs", "identities", "gap_opens")


def take(columns: Columns, rows: NDArray[Any] | slice) -> Columns:
    """The chosen hits, by index or by mask, with their backtraces."""
    taken = {name: column[rows] for name, column in columns.items() if name not in RAGGED}
    for name in filter(columns.__contains__, RAGGED):
        counts = columns[RAGGED[name].counts]
        taken[name] = columns[name][spans((counts.cumsum() - counts)[rows], counts[rows])]
    return taken


def backtraces_fit(columns: Columns, query_lengths: Any, target_lengths: Any) -> bool:
    """Whether each backtrace leads from its start to its end, within the two proteins."""
    steps, counts = columns["steps"], columns["step_count"]
    slots = 4 * np.repeat(np.arange(len(counts)), counts) + (steps & 3)
    pairs, *alone, unknown = np.bincount(slots, steps >> 2, 4 * len(counts)).reshape(-1, 4).T
    fits = (unknown == 0) & (pairs == columns.get("pairs", pairs))
    for side, unpaired, lengths in zip(("query", "target"), alone, (query_lengths, target_lengths), strict=True):
        start, end = columns[f"{side}_start"], columns[f"{side}_end"]
        fits &= (start >= 0) & (end <= lengths) & (start + pairs + unpaired == end)
    return bool(fits.all())


def concatenate(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {
        name: np.concatenate([part[name] for part in parts], dtype=COLUMN_TYPES[name], casting="unsafe")
        for name in parts[0]
    }


@dataclass(frozen=True)
class Hits:
    first_query: int
    counts: NDArray[np.int64]
    columns: Columns

    @classmethod
    def join(cls, first_query: int, per_query: Sequence[Columns]) -> "Hits":
        return cls(
            first_query,
            np.array([len(columns["target"]) for columns in per_query]),
            {name: column.astype(COLUMN_TYPES[name], copy=False) for name, column in concatenate(per_query).items()},
        )

    @property
    def query_rows(self) -> range:
        return range(self.first_query, self.first_query + len(self.counts))

    @property
    def queries(self) -> NDArray[np.int64]:
        """The query's row, for each hit."""
        return np.repeat(self.query_rows, self.counts)

    def where(self, keep: NDArray[np.bool_]) -> "Hits":
        counts = np.bincount(self.queries[keep] - self.first_query, minlength=len(self.counts))
        return Hits(self.first_query, counts, take(self.columns, keep))

    def bounds(self, name: str) -> NDArray[np.int64]:
        """Where each query's values begin in a column, and where the last one's end."""
        hits = np.r_[0, self.counts.cumsum()]
        return np.r_[0, self.columns[RAGGED[name].counts].cumsum()][hits] if name in RAGGED else hits

    def per_query(self) -> list[tuple[int, Columns]]:
        bounds = {name: self.bounds(name).tolist() for name in self.columns}
        return [
            (query, {name: self.columns[name][at[i] : at[i + 1]] for name, at in bounds.items()})
            for i, query in enumerate(self.query_rows)
        ]
