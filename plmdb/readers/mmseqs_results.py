"""Read results in MMseqs2's format. They name proteins by key."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.db.results import Result
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers import mmseqs
from plmdb.scoring.alignment import with_counts
from plmdb.scoring.hits import ALIGNED_COLUMNS, Columns, Hits, backtraces_fit
from plmdb.storage.layer import manifest_path, open_layer
from plmdb.storage.scratch import spooled

EXPORT_LAYER = "exported"
_NUMBERS = (
    "target",
    "bits",
    "identity",
    "evalue",
    "query_start",
    "query_end",
    "qlen",
    "target_start",
    "target_end",
    "tlen",
)


def mmseqs_keys(sequences: Sequences) -> NDArray[Any]:
    """Each row's key in MMseqs2, rising. Refused unless the two tools are known to agree on them."""
    if "keys" in sequences.layer.arrays:
        return sequences.layer["keys"][:]
    database = sequences.layer.database
    if (
        manifest_path(database, EXPORT_LAYER).exists()
        and open_layer(database, EXPORT_LAYER).fingerprint == sequences.layer.fingerprint
    ):
        return spooled(map(np.array, chunks(range(len(sequences)))), np.uint32, None)
    raise PlmdbError(
        f"{database}: was made from FASTA, so MMseqs2's keys would pair the wrong proteins; "
        "run plmdb createdb on the MMseqs2 database, or give MMseqs2 the output of plmdb convert2mmseqs"
    )


def _rows_of(known_keys: NDArray[np.uint32], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """-1 for an unknown key."""
    rows = known_keys.searchsorted(keys.astype(np.uint32)).clip(
        max=len(known_keys) - 1
    )  # another type would convert all of `known_keys`
    return np.where(known_keys[rows] == keys, rows, -1)


class MmseqsResult:
    """Reads like a `Result`."""

    scoring = "blosum62"

    def __init__(self, path: StrPath, query: Sequences, target: Sequences) -> None:
        self._database, self._query, self._target = mmseqs.MmseqsDatabase(path), query, target
        if self._database.kind not in (mmseqs.ALIGNMENT, mmseqs.CLUSTERING, mmseqs.PREFILTER):
            raise PlmdbError(f"{path}: not an MMseqs2 prefilter, alignment or cluster result")
        self._query_keys, self._target_keys = mmseqs_keys(query), mmseqs_keys(target)
        for rows in chunks(range(len(self._database.keys))):
            keys = self._database.keys[rows.start : rows.stop]
            if any(map(self._database.get, keys[_rows_of(self._query_keys, keys) < 0].tolist())):
                raise self._mismatch("a query's key is unknown")
        self.column_names = ["target"]
        if self._database.kind == mmseqs.ALIGNMENT:
            first = next(filter(None, map(self._database.get, map(int, self._database.keys))), b"M")
            self.column_names = list(ALIGNED_COLUMNS)
            if first.split(b"\n")[0].endswith((b"M", b"I", b"D")):
                self.column_names += ["step_count", "steps"]

    @property
    def fingerprint(self) -> str:
        return self._database.digest()

    def _mismatch(self, sign: str) -> PlmdbError:
        return PlmdbError(
            f"{self._database.path}: does not belong to {self._query.layer.database} and {self._target.layer.database} "
            f"({sign}); run plmdb createdb on the MMseqs2 databases that made it"
        )

    def _backtraces(self, query: int, columns: Columns, texts: list[bytes]) -> Columns:
        parsed = [
            [int(n or 1) << 2 | b"MID".index(kind) for n, kind in re.findall(rb"(\d*)(\D)", text)] for text in texts
        ]
        counts, steps = np.array(list(map(len, parsed)), np.int64), np.array(list(itertools.chain(*parsed)), np.uint32)
        lengths = len(self._query.letters(query)), self._target.lengths(columns["target"])
        if not backtraces_fit(columns | {"steps": steps, "step_count": counts}, *lengths):
            raise ValueError
        places = [columns[name] for name in ("query_start", "query_end", "target_start", "target_end")]
        rows, starts = np.column_stack([counts, *places, counts]), self._target.offsets[columns["target"]]
        traces = with_counts(rows, steps, self._query.letters(query), self._target.residues, starts)
        return {name: getattr(traces, name) for name in ("pairs", "identities", "gap_opens", "step_count", "steps")}

    def _parse(self, query: int, entry: bytes) -> Columns:
        lines = [line.split(b"\t") for line in entry.splitlines()]
        keys = np.array([line[0] for line in lines], np.int64)
        rows = _rows_of(self._target_keys, keys)
        if (rows < 0).any():
            raise self._mismatch("a target's key is unknown")
        if self._database.kind != mmseqs.ALIGNMENT:
            return {"target": rows}
        numbers = dict(
            zip(_NUMBERS, np.array([line[:10] for line in lines], float).reshape(len(lines), 10).T, strict=True)
        )
        if (numbers["qlen"] != len(self._query.letters(query))).any() or (
            numbers["tlen"] != self._target.lengths(rows)
        ).any():
            raise self._mismatch("the lengths differ")
        columns = {"target": rows, "bits": numbers["bits"], "evalue": numbers["evalue"]}
        for side, length in (("query", "qlen"), ("target", "tlen")):
            start, end = numbers[f"{side}_start"].astype(np.int64), numbers[f"{side}_end"].astype(np.int64) + 1
            if (end > numbers[length]).any() or (start > end).any():
                raise ValueError
            columns |= {f"{side}_start": start, f"{side}_end": end}
        if "steps" in self.column_names:
            return columns | self._backtraces(query, columns, [line[-1] for line in lines])
        spans = [columns[f"{side}_end"] - columns[f"{side}_start"].clip(0) for side in ("query", "target")]
        pairs = np.minimum(*spans)  # estimates, as in MMseqs2
        return columns | {
            "pairs": pairs,
            "identities": np.minimum(np.rint(numbers["identity"] * np.maximum(*spans)), pairs),
            "gap_opens": 0 * pairs,
        }

    def batches(
        self, hits_per_batch: int, names: Iterable[str] | None = None, rows: range | None = None
    ) -> Iterator[Hits]:
        wanted, waiting, size = set(names or self.column_names), [], 0
        rows = range(len(self._query)) if rows is None else rows
        for query in rows:
            key = int(self._query_keys[query])
            try:
                columns = self._parse(query, self._database.get(key) or b"")
            except (ValueError, OverflowError, IndexError) as error:
                raise PlmdbError(f"{self._database.path}: entry {key} is damaged; run MMseqs2 again") from error
            waiting.append({name: column for name, column in columns.items() if name in wanted})
            size += len(columns["target"]) + 1
            if size >= hits_per_batch or query == rows[-1]:
                yield Hits.join(query + 1 - len(waiting), waiting)
                waiting, size = [], 0


AnyResult = Result | MmseqsResult


def open_result(path: StrPath, query: Sequences, target: Sequences) -> AnyResult:
    return MmseqsResult(path, query, target) if mmseqs.is_mmseqs(path) else Result.open(path, query, target)
