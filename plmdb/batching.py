"""Cut long runs of rows into pieces of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
ROWS_AT_ONCE = 2**16


def chunks(rows: range, size: int = 0) -> Iterator[range]:
    size = size or ROWS_AT_ONCE
    return (rows[start : start + size] for start in range(0, len(rows), size))


def spread(items: Any, most: int) -> Any:
    """At most so many, evenly from all of a list or an array."""
    return items[:: max(-(-len(items) // most), 1)]


def batched(items: Iterable[Item], cost: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Consecutive items that cost at most `limit` together, or one item."""
    batch: list[Item] = []
    total = 0
    for item in items:
        item_cost = cost(item)
        if batch and total + item_cost > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += item_cost
    if batch:
        yield batch


def runs(costs: Iterable[int], limit: int, first: int = 0) -> Iterator[range]:
    """The positions of `batched`, counted from `first`."""
    for batch in batched(costs, int, limit):
        yield range(first, first := first + len(batch))


def sizes(offsets: Any, rows: range) -> Iterator[int]:
    """Of these rows, without an array as long as they are."""
    for part in chunks(rows):
        bounds = offsets[part.start : part.stop + 1]
        yield from (bounds[1:] - bounds[:-1]).tolist()
