"""Layers with a row of named texts for each protein: its attributes, or the other members of its alignment."""

from collections.abc import Iterable, Sequence

import numpy as np

from plmdb.batching import ROWS_AT_ONCE, batched
from plmdb.db.sequences import Sequences, layer_beside
from plmdb.storage.layer import Layer
from plmdb.storage.writer import commit, draft_layer

ATTRIBUTES, ALIGNMENTS = "attributes", "alignments"


class Attributes:
    def __init__(self, layer: Layer, proteins: int | None = None) -> None:
        self.layer, self.names = layer, layer.fact("names", [str])
        layer.expect_offsets("offsets", proteins, len(layer.expect("cells", "u1")))

    @classmethod
    def find(cls, sequences: Sequences, name: str = ATTRIBUTES) -> "Attributes | None":
        layer = layer_beside(sequences, name, "addattributes" if name == ATTRIBUTES else "createdb")
        return cls(layer, len(sequences)) if layer else None

    def __getitem__(self, row: int) -> dict[str, str]:
        start, stop = self.layer["offsets"][row : row + 2]
        cells = self.layer["cells"][start:stop].tobytes().decode(errors="surrogateescape")
        return dict.fromkeys(self.names, "") | dict(zip(self.names, cells.split("\t"), strict=False))


def write_attributes(
    sequences: Sequences, identity: str, names: Sequence[str], rows: Iterable[Sequence[str]], name: str = ATTRIBUTES
) -> None:
    """`rows` has the cells of each protein in turn, with no tabs."""
    with draft_layer(sequences.layer.database, name, wait=True) as draft:
        for batch in batched(rows, lambda _: 1, ROWS_AT_ONCE):
            lines = ["\t".join(row).encode(errors="surrogateescape") for row in batch]
            draft.append_ends("offsets", "cells", list(map(len, lines)))
            draft.append("cells", np.frombuffer(b"".join(lines), np.uint8))
        commit(draft, identity, sequences=sequences.layer.fingerprint, names=list(names))
