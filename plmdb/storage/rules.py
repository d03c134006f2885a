"""What a file's values must obey. A checksum finds damage; these find a file that was made wrongly, or to mislead."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rule = Callable[[NDArray[Any]], Any]  # holds for any run of the values


def within(low: float, high: float) -> Rule:
    return lambda values: low <= values.min() and values.max() <= high


def rising(last: int, least_step: int, most_step: int) -> Rule:
    def holds(values: NDArray[Any]) -> bool:
        steps = np.diff(values.astype(np.int64, copy=False))
        return within(0, last)(values) and (not len(steps) or within(least_step, most_step)(steps))

    return holds


def finite(values: NDArray[Any]) -> Any:
    return np.isfinite(values).all()
