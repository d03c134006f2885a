"""Kernels check no bounds, so their callers do."""

from typing import Any

from plmdb.kernels.simd import brief_kernel


@brief_kernel
def are_within(starts: Any, lengths: Any, size: int) -> bool:
    """Whether each run has at least one row, and lies in an array of this size."""
    for k in range(len(starts)):
        if starts[k] < 0 or not 0 < lengths[k] <= size - starts[k]:
            return False
    return len(starts) == len(lengths)
