"""PLMAlign's scoring of full residue embeddings, on the shared dynamic programming."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.dynamic import stripe_query
from plmdb.kernels.traceback import QUERY_ONLY, TARGET_ONLY
from plmdb.options import Mode
from plmdb.scoring.alignment import Aligner, Proteins, Residues, Scoring, Traces, with_counts

MOST_CELLS = 2**28  # the method standardises the whole matrix of products
_EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def widened(halves: NDArray[np.float16]) -> NDArray[np.float32]:
    """A table is several times faster than numpy's own conversion."""
    return _EVERY_HALF.take(halves.view(np.uint16), mode="wrap")


def plmalign(
    query: NDArray[Any],
    target: NDArray[Any],
    query_letters: NDArray[np.uint8],
    target_letters: NDArray[np.uint8],
    mode: Mode,
) -> tuple[float, Traces]:
    """The best path, and its score: the mean product over its cells, those in gaps included."""
    products = target @ query.T
    standardised = (products - products.mean()) / (products.std() + 0.001)
    gap = max(
        1, int(2**27 / (max(np.abs(standardised).max(), 1) * sum(products.shape)))
    )  # 1.0, as finely as int32 allows
    profile = np.rint(standardised * gap).astype(np.int32)
    striped = stripe_query(Residues.plain(query_letters).codes, profile, 0)
    aligner = Aligner(striped, Scoring(0, 0, gap, gap).rules(mode), query_letters)
    positions = Proteins.one(
        Residues.plain(np.arange(len(target)))
    )  # as letters, each picks its own row of the profile
    rows, steps = aligner.paths(*positions)
    traces = with_counts(rows, steps, query_letters, target_letters, positions.starts)
    operations = np.repeat(steps & 3, steps >> 2)
    i = traces.query_start[0] + np.cumsum(operations != TARGET_ONLY)
    j = traces.target_start[0] + np.cumsum(operations != QUERY_ONLY)
    cells = products[j - 1, i - 1][(i > 0) & (j > 0)]
    return float(cells.mean()) if len(cells) else 0.0, traces
