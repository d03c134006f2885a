"""The domain layer: each protein's Pfam domains, and inverted indices from clans and families."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.db.layer import Layer, manifest_path, open_layer
from plmdb.db.sequences import Sequences
from plmdb.db.writer import Draft
from plmdb.errors import PlmdbError
from plmdb.scoring.domains import Domain

NAME = "domains"
Grouping = Literal["clan", "family"]
_NUMBERS = {"start": np.int32, "end": np.int32, "bits": np.float32, "evalue": np.float64}


def _key(accession: str) -> int:
    return xxhash.xxh3_64_intdigest(accession.encode(errors="replace")) >> 1


def write_domains(draft: Draft, batches: Iterable[Sequence[Sequence[Domain]]]) -> None:
    """`batches` hold each protein's domains, in row order."""
    labels: dict[tuple[str, str, str], int] = {}
    draft.append("offsets", np.zeros(1, np.int64))
    for batch in batches:
        domains = [domain for own in batch for domain in sorted(own, key=lambda d: (d.start, d.end, d.family))]
        draft.append("offsets", np.cumsum([len(own) for own in batch]) + draft.rows.get("label", 0))
        numbers = [labels.setdefault((d.family, d.clan, d.name), len(labels)) for d in domains]
        draft.append("label", np.array(numbers, np.uint32))
        for name, dtype in _NUMBERS.items():
            draft.append(name, np.array([getattr(domain, name) for domain in domains], dtype))
    text = "".join("\t".join(label) + "\n" for label in labels)
    draft.append("labels", np.frombuffer(text.encode(errors="replace"), np.uint8))
    counts = np.diff(draft.read("offsets", 0, draft.rows["offsets"]))
    rows, label = np.repeat(np.arange(len(counts)), counts), draft.read("label", 0, draft.rows["label"])
    groups = {"family": [family for family, _, _ in labels], "clan": [clan or family for family, clan, _ in labels]}
    for grouping, names in groups.items():
        keys = np.array([_key(name) for name in names], np.int64)[label]
        order = np.argsort(keys, kind="stable")
        draft.append(f"{grouping}_keys", keys[order])
        draft.append(f"{grouping}_rows", rows[order].astype(np.uint32))


class Domains:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @classmethod
    def find(cls, sequences: Sequences) -> "Domains | None":
        database = sequences.layer.database
        if not manifest_path(database, NAME).exists():
            return None
        layer = open_layer(database, NAME)
        if layer.manifest["sequences"] != sequences.layer.fingerprint:
            raise PlmdbError(f"{database}: its domains belong to earlier sequences; run plmdb pfamannotate again")
        return cls(layer)

    @cached_property
    def _labels(self) -> list[list[str]]:
        return [line.split("\t") for line in self.layer.verified("labels").tobytes().decode().split("\n")]

    def __getitem__(self, row: int) -> list[Domain]:
        own = slice(*self.layer["offsets"][row : row + 2])
        label, *numbers = (self.layer[name][own].tolist() for name in ("label", *_NUMBERS))
        return [
            Domain(family, start, end, clan, name, bits, evalue)
            for (family, clan, name), start, end, bits, evalue in zip(
                [self._labels[i] for i in label], *numbers, strict=True
            )
        ]

    def _members(self, grouping: Grouping, name: str) -> NDArray[np.uint32]:
        keys, key = self.layer[f"{grouping}_keys"], _key(name)
        return self.layer[f"{grouping}_rows"][keys.searchsorted(key, "left") : keys.searchsorted(key, "right")]

    def _groups(self, domains: Sequence[Domain], grouping: Grouping) -> list[NDArray[np.uint32]]:
        # A shared family is a shared clan even if the two sides were given different clan tables.
        groups = [self._members("family", family) for family in {d.family for d in domains}]
        if grouping == "clan":
            groups += [self._members("clan", clan) for clan in {d.clan for d in domains if d.clan}]
        return [rows for rows in groups if len(rows)]

    def partners(self, domains: Sequence[Domain], grouping: Grouping) -> NDArray[np.uint32]:
        """The rows, rising, that share a clan or a family with `domains`."""
        return np.unique(np.concatenate([np.zeros(0, np.uint32), *self._groups(domains, grouping)]))

    def share_a_clan(self, domains: Sequence[Domain], rows: NDArray[Any]) -> NDArray[np.bool_]:
        shared = np.zeros(len(rows), bool)
        for members in self._groups(domains, "clan"):
            shared |= members.take(members.searchsorted(rows.astype(np.uint32)), mode="clip") == rows
        return shared
