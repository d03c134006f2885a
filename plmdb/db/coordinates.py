"""The coordinates layer: the C-alpha of each residue, for the proteins that have a structure."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched
from plmdb.db.sequences import Sequences, layer_beside
from plmdb.errors import UsageError
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import Layer, is_current
from plmdb.storage.writer import commit, draft_layer

NAME = "coordinates"
Points = NDArray[np.float32]  # [residue, 3], in angstroms; NaN where a residue has no C-alpha
NO_POINTS: Points = np.zeros((0, 3), np.float32)
FARTHEST = 10_000  # from the origin, as in a PDB file. TM-align never ends on points that are far apart
_POINTS_AT_ONCE = 2**18


class Coordinates:
    def __init__(self, layer: Layer, sequences: Sequences | None = None) -> None:
        self.layer, self._sequences = layer, sequences
        points = layer.expect("calpha", "<f4", (None, 3), lambda values: not (np.abs(values) > FARTHEST).any())
        layer.expect_offsets("offsets", len(sequences) if sequences else None, len(points))

    @classmethod
    def find(cls, sequences: Sequences) -> "Coordinates | None":
        layer = layer_beside(sequences, NAME, "addcoordinates")
        return cls(layer, sequences) if layer else None

    def __getitem__(self, row: int) -> Points:
        """None at all, if the protein has no structure."""
        points = self.layer["calpha"][slice(*self.layer["offsets"][row : row + 2])]
        if self._sequences and len(points) not in (0, self._sequences.lengths(row)):
            raise self.layer.damaged("a protein has the wrong length")
        return points


def write_coordinates(sequences: Sequences, rows: Iterable[Points]) -> None:
    """`rows` has the points of each protein in turn. The same layer again is left as it is."""
    database = sequences.layer.database
    with draft_layer(database, NAME, wait=True) as draft:
        for batch in batched(rows, lambda points: len(points) + 1, _POINTS_AT_ONCE):
            draft.append_ends("offsets", "calpha", list(map(len, batch)))
            draft.append("calpha", np.concatenate(batch, dtype=np.float32))
        identity = fingerprint(sequences.layer.fingerprint, draft.checksum("offsets"), draft.checksum("calpha"))
        if not is_current(database, NAME, identity):
            commit(draft, identity, sequences=sequences.layer.fingerprint)


def modelled(points: Points) -> NDArray[np.intp]:
    """The positions that have coordinates."""
    return np.flatnonzero(np.isfinite(points).all(axis=1))


def required_coordinates(sequences: Sequences, need: str) -> Coordinates:
    if not (found := Coordinates.find(sequences)):
        raise UsageError(
            f"{need} needs structures, and {', '.join(sequences.source_names) or 'the query'} has none; "
            "give PDB or mmCIF files, or attach them with plmdb addcoordinates"
        )
    return found
