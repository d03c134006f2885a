"""The logarithm of `sum_paths`, with its gradient, for training a profile head."""

from typing import Any

import numba
import numpy as np

from plmdb.kernels.forward import EXTEND_QUERY, EXTEND_TARGET, OPEN_QUERY, OPEN_TARGET


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def add_gradient(profile: Any, letters: Any, weight: float, out: Any) -> None:
    """Add `weight` times the gradient with respect to the profile's log odds: how often a path uses each."""
    length, width = len(profile), len(letters)
    # Each is [i + 1, j + 1]: the paths whose last step uses query residue i and target residue j, or ends beside them.
    pairs, along_target, along_query = np.zeros((3, length + 2, width + 2))
    for i in range(length):
        for j in range(width):
            pairs[i + 1, j + 1] = profile[i, letters[j] & 31] * (
                1 + pairs[i, j] + along_target[i, j] + along_query[i, j]
            )
            along_query[i + 2, j + 1] = (
                along_query[i + 1, j + 1] * profile[i, EXTEND_QUERY] + pairs[i + 1, j + 1] * profile[i, OPEN_QUERY]
            )
            along_target[i + 1, j + 2] = (
                along_target[i + 1, j + 1] * profile[i, EXTEND_TARGET] + pairs[i + 1, j + 1] * profile[i, OPEN_TARGET]
            )
    scale = weight / pairs.sum()
    # Backwards: the odds of all that may follow the next diagonal pair, and a gap along the query.
    after_pair, after_query = np.zeros(width + 1), np.zeros(width)
    for i in range(length - 1, -1, -1):
        diagonal = after_target = open_target = extend_target = open_query = extend_query = 0.0
        for j in range(width - 1, -1, -1):
            pair = pairs[i + 1, j + 1]
            open_target += pair * after_target
            open_query += pair * after_query[j]
            extend_target += along_target[i + 1, j + 1] * after_target
            extend_query += along_query[i + 1, j + 1] * after_query[j]
            after = 1 + diagonal + profile[i, OPEN_TARGET] * after_target + profile[i, OPEN_QUERY] * after_query[j]
            out[i, letters[j] & 31] += scale * pair * after
            after_target = diagonal + profile[i, EXTEND_TARGET] * after_target
            after_query[j] = diagonal + profile[i, EXTEND_QUERY] * after_query[j]
            diagonal, after_pair[j] = after_pair[j], after * profile[i, letters[j] & 31]
        out[i, OPEN_TARGET] += scale * open_target * profile[i, OPEN_TARGET]
        out[i, EXTEND_TARGET] += scale * extend_target * profile[i, EXTEND_TARGET]
        out[i, OPEN_QUERY] += scale * open_query * profile[i, OPEN_QUERY]
        out[i, EXTEND_QUERY] += scale * extend_query * profile[i, EXTEND_QUERY]
