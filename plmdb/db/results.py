"""The result layer: each query's hits, and which two databases they belong to."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import runs, sizes
from plmdb.db.sequences import MAX_RESIDUES, Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.scoring.hits import ALIGNED_COLUMNS, COLUMN_TYPES, PAIR_COLUMNS, RAGGED, Hits, backtraces_fit
from plmdb.storage import rules
from plmdb.storage.digests import fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.layer import Layer, is_current, manifest_path, open_layer
from plmdb.storage.writer import commit, draft_layer

log = logging.getLogger(__name__)

NAME = "result"


def describe_sides(query: Sequences, target: Sequences) -> dict[str, Any]:
    return {
        side: {"name": sequences.layer.database.resolve().name, "fingerprint": sequences.layer.fingerprint}
        for side, sequences in (("query", query), ("target", target))
    }


def check_result_path(path: StrPath) -> None:
    if manifest_path(path, "sequences").exists():
        raise PlmdbError(f"{path}: is a sequence database; give the result a name of its own")


def append_hits(draft: Draft, hits: Hits) -> None:
    draft.append_ends("offsets", "target", hits.counts)
    for name in filter(hits.columns.__contains__, RAGGED):
        draft.append_ends(RAGGED[name].offsets, name, np.diff(hits.bounds(name)))
    for name, column in hits.columns.items():
        draft.append(name, column.astype(COLUMN_TYPES[name], copy=False))


def write_result(path: StrPath, identity: str, batches: Iterable[Hits], **facts: Any) -> None:
    """`facts` holds `describe_sides`, the `step` and the `scoring`. If the result is there, `batches` is not read."""
    check_result_path(path)
    if is_current(path, NAME, identity):
        log.info("%s: is up to date", path)
        return
    with draft_layer(path, NAME) as draft:
        for hits in batches:
            append_hits(draft, hits)
        commit(draft, identity, **facts)


class Result:
    def __init__(self, layer: Layer, query: Sequences | None = None, target: Sequences | None = None) -> None:
        self.layer, self._query, self._target = layer, query, target
        self.sides = {side: layer.fact(side, {"name": str, "fingerprint": str}) for side in ("query", "target")}
        self.scoring, self.step = layer.fact("scoring", str), layer.fact("step", str)
        self.column_names = [name for name in layer.arrays if name in COLUMN_TYPES]
        for side, given in (("query", query), ("target", target)):
            if given and self.sides[side]["fingerprint"] != given.layer.fingerprint:
                raise PlmdbError(
                    f"{layer.database}: its {side} database was {self.sides[side]['name']}, whose sequences differ "
                    f"from those in {given.layer.database}; give that database, or search again"
                )
        self._expect_arrays()

    def _expect_arrays(self) -> None:
        layer, names = self.layer, set(self.column_names)
        hits = len(layer.expect("target", "<u4", rule=rules.within(0, len(self._target) - 1) if self._target else None))
        self.queries = len(layer.expect_offsets("offsets", len(self._query) if self._query else None, hits)) - 1
        if "confidence" in names:
            layer.expect_offsets("confidence_offsets", self.queries, len(layer.expect("confidence", "u1")))
        if names & {"steps", "step_count", "confidence"}:
            layer.expect("step_count", "<i4", rule=rules.within(0, 2 * MAX_RESIDUES))
            layer.expect_offsets("step_offsets", self.queries, len(layer.expect("steps", "<u4")))
        for name in names.union(ALIGNED_COLUMNS * bool(names - {*PAIR_COLUMNS})) - RAGGED.keys():
            layer.expect(name, COLUMN_TYPES[name], (hits,))

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.layer, self._query, self._target)

    @property
    def fingerprint(self) -> str:
        return self.layer.fingerprint

    @classmethod
    def open(cls, path: StrPath, query: Sequences | None, target: Sequences | None) -> "Result":
        if not manifest_path(path, NAME).is_file():
            raise PlmdbError(f"{path}: not a plmdb result; make one with plmdb prefilter, predict, align or search")
        return cls(open_layer(path, NAME), query, target)

    def _check_backtraces(self, hits: Hits, bounds: dict[str, NDArray[np.int64]]) -> None:
        is_sound = all(
            np.array_equal(hits.bounds(name), bounds[name] - bounds[name][0]) for name in RAGGED.keys() & bounds
        )
        if is_sound and self._query and self._target:
            lengths = self._query.lengths(hits.queries), self._target.lengths(hits.columns["target"])
            is_sound = backtraces_fit(hits.columns, *lengths)
        if not is_sound:
            raise self.layer.damaged("its alignments do not fit its sequences")

    def batches(
        self, hits_per_batch: int, names: Iterable[str] | None = None, rows: range | None = None
    ) -> Iterator[Hits]:
        wanted = self.column_names if names is None else [name for name in names if name in self.column_names]
        rows = range(self.queries) if rows is None else rows
        for run in runs((count + 1 for count in sizes(self.layer["offsets"], rows)), hits_per_batch, rows.start):
            bounds = {
                name: self.layer[RAGGED[name].offsets if name in RAGGED else "offsets"][run.start : run.stop + 1]
                for name in wanted
            }
            columns = {name: self.layer[name][at[0] : at[-1]] for name, at in bounds.items()}
            hits = Hits(run.start, np.diff(bounds["target"]), columns)
            if "steps" in columns:
                self._check_backtraces(hits, bounds)
            yield hits


def derive_result(path: StrPath, sources: Sequence[Result], step: str, batches: Iterable[Hits]) -> None:
    identity = fingerprint(step, [source.fingerprint for source in sources])
    write_result(path, identity, batches, **sources[0].sides, step=step, scoring=sources[0].scoring)
