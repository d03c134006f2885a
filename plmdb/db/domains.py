"""The domain layer: each protein's Pfam domains, and inverted indices from clans and families."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.batching import chunks, sizes
from plmdb.db.sequences import Sequences, layer_beside
from plmdb.storage import rules
from plmdb.storage.draft import Draft
from plmdb.storage.layer import Layer
from plmdb.storage.scratch import sorted_records

NAME = "domains"
Grouping = Literal["clan", "family"]
_NUMBERS = {"start": np.int32, "end": np.int32, "bits": np.float32, "evalue": np.float64}


class Domain(NamedTuple):
    """Positions are 1-based and inclusive, and 0 where the source gives none."""

    family: str
    start: int = 0
    end: int = 0
    clan: str = ""
    name: str = ""
    bits: float = math.nan
    evalue: float = math.nan


def _key(accession: str) -> int:
    return xxhash.xxh3_64_intdigest(accession.encode(errors="replace")) >> 1


def _read_labels(text: bytes) -> list[tuple[str, ...]]:
    return [tuple(line.split("\t")) for line in text.decode(errors="replace").split("\n")[:-1]]


class DomainWriter:
    """Takes each protein's domains, in row order."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        if "labels" not in draft:
            draft.declare("labels", np.uint8)
        known = _read_labels(draft.read("labels", 0, draft.rows("labels")).tobytes())
        self._labels = {label: number for number, label in enumerate(known)}

    def _number(self, domain: Domain) -> int:
        texts = (domain.family, domain.clan, domain.name)
        label = tuple(" ".join(text.encode(errors="replace").decode().split()) for text in texts)
        if label not in self._labels:
            self._labels[label] = len(self._labels)
            self._draft.append("labels", np.frombuffer(("\t".join(label) + "\n").encode(), np.uint8))
        return self._labels[label]

    def add(self, batch: Sequence[Sequence[Domain]]) -> None:
        domains = [domain for found in batch for domain in sorted(found, key=lambda d: (d.start, d.end, d.family))]
        self._draft.append_ends("offsets", "label", [len(found) for found in batch])
        self._draft.append("label", np.array(list(map(self._number, domains)), np.uint32))
        for name, dtype in _NUMBERS.items():
            self._draft.append(name, np.array([getattr(domain, name) for domain in domains], dtype))

    def _keyed_rows(self, keys: NDArray[np.int64]) -> Iterator[list[NDArray[Any]]]:
        for rows in chunks(range(self._draft.rows("offsets") - 1)):
            offsets = self._draft.read("offsets", rows.start, rows.stop + 1)
            yield [keys[self._draft.read("label", offsets[0], offsets[-1])], np.repeat(rows, np.diff(offsets))]

    def finish(self) -> None:
        """Add the inverted indices."""
        draft, labels = self._draft, self._labels
        groups = {"family": [family for family, *_ in labels], "clan": [clan or family for family, clan, _ in labels]}
        for grouping, names in groups.items():
            draft.declare(f"{grouping}_keys", np.int64)
            draft.declare(f"{grouping}_rows", np.uint32)
            keyed = self._keyed_rows(np.array(list(map(_key, names)), np.int64))
            for keys, rows in sorted_records(keyed, ["i8", "u4"], draft.folder):
                draft.append(f"{grouping}_keys", keys)
                draft.append(f"{grouping}_rows", rows)


class Domains:
    def __init__(self, layer: Layer, proteins: int | None = None) -> None:
        self.layer, self._labels = layer, _read_labels(layer.expect("labels", "u1").tobytes())
        layer.fact("sources", [str])
        if any(len(label) != 3 for label in self._labels):
            raise layer.damaged("labels holds impossible values")
        count = len(layer.expect("label", "<u4", rule=rules.within(0, len(self._labels) - 1)))
        last_row = len(layer.expect_offsets("offsets", proteins, count)) - 2
        for name, dtype in _NUMBERS.items():
            layer.expect(name, dtype, (count,))
        for grouping in ("family", "clan"):
            layer.expect(f"{grouping}_keys", "<i8", (count,))
            layer.expect(f"{grouping}_rows", "<u4", (count,), rules.within(0, last_row))

    def __reduce__(self) -> tuple[Any, ...]:
        return Domains, (self.layer,)

    @classmethod
    def find(cls, sequences: Sequences) -> "Domains | None":
        layer = layer_beside(sequences, NAME, "pfamannotate")
        return cls(layer, len(sequences)) if layer else None

    def annotated(self) -> Iterator[int]:
        """The rows that have a domain."""
        offsets = self.layer["offsets"]
        return (row for row, count in enumerate(sizes(offsets, range(len(offsets) - 1))) if count)

    def __getitem__(self, row: int) -> list[Domain]:
        span = slice(*self.layer["offsets"][row : row + 2])
        label, *numbers = (self.layer[name][span].tolist() for name in ("label", *_NUMBERS))
        return [
            Domain(family, start, end, clan, name, bits, evalue)
            for (family, clan, name), start, end, bits, evalue in zip(
                [self._labels[i] for i in label], *numbers, strict=True
            )
        ]

    def members(self, grouping: Grouping, name: str) -> NDArray[np.uint32]:
        """The rows, rising, that have a domain of this clan or family."""
        keys, key = self.layer[f"{grouping}_keys"], _key(name)
        return self.layer[f"{grouping}_rows"][keys.searchsorted(key, "left") : keys.searchsorted(key, "right")]
