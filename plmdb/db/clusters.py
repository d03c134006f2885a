"""A clustering is a result of a database against itself: a representative's hits are its members, itself first."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from plmdb import __version__
from plmdb.batching import chunks
from plmdb.db.results import describe_sides, write_result
from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.scoring.hits import Hits
from plmdb.storage.digests import fingerprint
from plmdb.storage.scratch import sorted_records, spooled, zeros

CLUSTERING_STEPS = ("linclust", "cluster")


def cluster_hits(representatives: NDArray[np.int64]) -> Iterator[Hits]:
    """From the row of each protein's representative."""
    runs, sizes = list(chunks(range(len(representatives)))), zeros(representatives.shape, np.int64)
    np.add.at(sizes, representatives, 1)
    keys = ([own := representatives[run.start : run.stop], own != run, np.array(run)] for run in runs)
    members, done = spooled((rows for *_, rows in sorted_records(keys, ["u4", "u1", "u4"], None)), np.uint32, None), 0
    for run in runs:
        counts = sizes[run.start : run.stop]
        yield Hits(run.start, counts, {"target": members[done : (done := done + counts.sum())]})


def write_clusters(
    path: StrPath, sequences: Sequences, step: str, options: object, find: Callable[[], NDArray[np.int64]]
) -> None:
    """`find` gives each protein's representative. It is not called if that work is stored already."""

    def batches() -> Iterator[Hits]:
        yield from cluster_hits(find())

    identity = fingerprint(step, __version__, options, sequences.layer.fingerprint)
    write_result(path, identity, batches(), **describe_sides(sequences, sequences), step=step, scoring="")
