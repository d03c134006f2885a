"""What is embedded of a redundant database, and how each protein borrows from that.

A segment is a representative, or a stretch of a member that its representative does not cover.
A loan is a run of a protein's residues whose codes are those of a run in a segment.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.sequences import MAX_RESIDUES, Sequences, expect_digests
from plmdb.kernels.loans import copy_runs, project_paths
from plmdb.scoring.alignment import Paths
from plmdb.storage import rules
from plmdb.storage.checked import readable, spans
from plmdb.storage.layer import Layer

PREFIX = "segments-"  # of the layer that holds them until they are embedded
VERSION = 2  # of the format
LOAN_FIELDS = START, LENGTH, SEGMENT, SEGMENT_START = range(4)
# What an embedding layer takes over from that layer.
ARRAYS = "residues", "protein_digests", "homes", "loans", "loan_offsets", "members", "member_offsets"
FACTS = "version", "representatives", "clusters", "content"
Rows = NDArray[np.int64]


def _joined_parts(array: NDArray[Any], offsets: NDArray[Any], items: NDArray[Any]) -> tuple[NDArray[Any], Rows]:
    """The items' entries, and how many each has."""
    starts, stops = offsets[items], offsets[items.astype(np.int64) + 1]
    return readable(starts, stops, array)[0].take(spans(starts, stops - starts), axis=0).astype(
        np.int64
    ), stops - starts


class Segments(Sequences):
    """The representatives come first. `rows` are proteins, and `places` are segments."""

    def __init__(self, layer: Layer) -> None:
        count, residues = expect_digests(layer), layer.expect("residues", "u1", rule=rules.within(*b"AZ"))
        layer.expect_offsets("offsets", count, len(residues), 1, MAX_RESIDUES)
        self.representatives: int = layer.fact("representatives", int)
        self.clusters: str = layer.fact("clusters", str)
        if not 0 < self.representatives <= count:
            raise layer.damaged("it has no representatives, or too many")
        self.proteins = len(layer.expect("homes", "<u4", rule=rules.within(0, self.representatives - 1)))
        layer.expect("protein_digests", "S16", (self.proteins,))
        layer.expect_offsets("loan_offsets", self.proteins, len(layer.expect("loans", "<u4", (None, 4))), 1)
        members = layer.expect("members", "<u4", rule=rules.within(0, self.proteins - 1))
        layer.expect_offsets("member_offsets", count, len(members), 1)
        layer.fact("content", str)
        super().__init__(layer)

    def __reduce__(self) -> tuple[Any, ...]:
        return Segments, (self.layer,)

    def homes(self, rows: NDArray[Any]) -> Rows:
        """The places of their representatives."""
        return self.layer["homes"][rows].astype(np.int64)

    def members(self, places: NDArray[Any]) -> tuple[Rows, Rows]:
        """The rows that borrow from each, with those that have its very sequence first, and how many they are."""
        return _joined_parts(self.layer["members"], self.layer["member_offsets"], places)

    def loans(self, rows: NDArray[Any], lengths: Rows) -> tuple[Rows, Rows]:
        """[loan, field], and how many each of these proteins has."""
        loans, counts = _joined_parts(self.layer["loans"], self.layer["loan_offsets"], rows)
        starts, sizes, places, starts_in_segment = loans.T
        if (
            places.max(initial=0) >= len(self)
            or (starts + sizes > lengths.repeat(counts)).any()
            or (starts_in_segment + sizes > self.lengths(places)).any()
        ):
            raise self.layer.damaged("a protein borrows codes that do not fit it")
        return loans, counts

    def borrowed_codes(self, rows: NDArray[Any], lengths: Rows) -> NDArray[np.int8]:
        """Back to back. The few residues without a loan get zeros, as those do that the model gives no weight."""
        loans, counts = self.loans(rows, lengths)
        origins, sizes = self.offsets[loans[:, SEGMENT]] + loans[:, SEGMENT_START], loans[:, LENGTH]
        (stored,) = readable(origins, origins + sizes, self.layer["codes"])
        places, width = (lengths.cumsum() - lengths).repeat(counts) + loans[:, START], stored.shape[1]
        codes = np.zeros((lengths.sum(), width), np.int8)
        copy_runs(stored.reshape(-1), origins * width, codes.reshape(-1), places * width, sizes * width)
        return codes

    def projected(self, paths: Paths, places: Rows, rows: NDArray[Any], lengths: Rows) -> tuple[Paths, NDArray[Any]]:
        """From paths along the segments at `places` to paths along these proteins, and the share of each kept."""
        loans, counts = self.loans(rows, lengths)
        is_used = loans[:, SEGMENT] == places.repeat(counts)
        counts = np.add.reduceat(is_used, counts.cumsum() - counts, dtype=np.int64)
        loans = np.ascontiguousarray(loans[is_used][:, [START, LENGTH, SEGMENT_START]])
        found, shares = np.zeros_like(paths.rows), np.empty(len(rows))
        steps = np.empty(3 * (len(paths.steps) + len(loans)), np.uint32)
        project_paths(*paths, loans, counts, found, steps, shares)
        return Paths(found, steps[: found[:, -1].sum()]), shares
