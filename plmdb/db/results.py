"""The result layer: each query's hits, and which two databases they belong to."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from plmdb.db.layer import Layer, StrPath, fingerprint, is_current, manifest_path, open_layer
from plmdb.db.sequences import Sequences
from plmdb.db.writer import draft_layer
from plmdb.errors import PlmdbError
from plmdb.parallel import runs
from plmdb.scoring.hits import COLUMN_TYPES, Hits

log = logging.getLogger(__name__)

NAME = "result"


def describe_sides(query: Sequences, target: Sequences) -> dict[str, Any]:
    return {
        side: {"name": own.layer.database.resolve().name, "fingerprint": own.layer.fingerprint}
        for side, own in (("query", query), ("target", target))
    }


def check_result_path(path: StrPath) -> None:
    if manifest_path(path, "sequences").exists():
        raise PlmdbError(f"{path}: is a sequence database; give the result a name of its own")


def write_result(path: StrPath, identity: str, batches: Iterable[Hits], **facts: Any) -> None:
    """`facts` holds `describe_sides`, the `step` and the `scoring`. If the result is there, `batches` is not read."""
    check_result_path(path)
    if is_current(path, NAME, identity):
        log.info("%s: is up to date", path)
        return
    with draft_layer(path, NAME) as draft:
        draft.append("offsets", np.zeros(1, np.int64))
        for hits in batches:
            ends = hits.counts.cumsum()
            draft.append("offsets", ends + draft.rows.get("target", 0))
            if "steps" in hits.columns:
                if "step_offsets" not in draft.rows:
                    draft.append("step_offsets", np.zeros(1, np.int64))
                step_ends = np.r_[0, hits.columns["step_count"].cumsum()][ends]
                draft.append("step_offsets", step_ends + draft.rows.get("steps", 0))
            for name, column in hits.columns.items():
                draft.append(name, column.astype(COLUMN_TYPES[name], copy=False))
        draft.commit(identity, **facts)


class Result:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.sides = {side: layer.manifest[side] for side in ("query", "target")}
        self.scoring: str = layer.manifest["scoring"]
        self.column_names = [name for name in layer.arrays if name in COLUMN_TYPES]

    @property
    def fingerprint(self) -> str:
        return self.layer.fingerprint

    @classmethod
    def open(cls, path: StrPath, query: Sequences | None, target: Sequences | None) -> "Result":
        if not manifest_path(path, NAME).is_file():
            raise PlmdbError(f"{path}: not a plmdb result; make one with plmdb prefilter, predict, align or search")
        layer = open_layer(path, NAME)
        for side, given in (("query", query), ("target", target)):
            if given and layer.manifest[side]["fingerprint"] != given.layer.fingerprint:
                raise PlmdbError(
                    f"{path}: its {side} database was {layer.manifest[side]['name']}, whose sequences differ from "
                    f"those in {given.layer.database}; give that database, or search again"
                )
        return cls(layer)

    def batches(self, hits_per_batch: int, names: Iterable[str] | None = None) -> Iterator[Hits]:
        wanted = self.column_names if names is None else [name for name in names if name in self.column_names]
        arrays = {name: self.layer.verified(name) for name in wanted}
        offsets = dict.fromkeys(arrays, self.layer.verified("offsets"))
        if "steps" in arrays:
            offsets["steps"] = self.layer.verified("step_offsets")
        counts = np.diff(offsets["target"])
        for run in runs((counts + 1).tolist(), hits_per_batch):
            columns = {name: arrays[name][at[run.start] : at[run.stop]] for name, at in offsets.items()}
            yield Hits(run.start, counts[run.start : run.stop], columns)


def derive_result(path: StrPath, sources: Sequence[Result], step: str, batches: Iterable[Hits]) -> None:
    identity = fingerprint(step, [source.fingerprint for source in sources])
    write_result(path, identity, batches, **sources[0].sides, step=step, scoring=sources[0].scoring)
