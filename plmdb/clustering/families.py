"""Group proteins around those with the most hits. A member is a hit of its representative, so nothing chains."""

import heapq
from collections.abc import Iterable

import numpy as np

from plmdb.clustering.joining import Rows
from plmdb.scoring.hits import Hits
from plmdb.storage.scratch import Spool


def around_hubs(count: int, batches: Iterable[Hits]) -> Rows:
    """Each protein's representative, from the hits of all of them against each other."""
    spools = Spool(np.int64, None), Spool(np.uint32, None), Spool(np.float32, None)
    for hits in batches:
        for spool, column in zip(spools, (hits.counts, hits.columns["target"], hits.columns["bits"]), strict=True):
            spool.append(column)
    counts, targets, bits = (spool.finish() for spool in spools)
    ends, representatives, best_bits = counts.cumsum(), np.full(count, -1), np.full(count, -np.inf)
    waiting = sorted(zip((-counts).tolist(), range(count), strict=True))  # a heap, by the most that each could take
    while waiting:
        most, row = heapq.heappop(waiting)
        if representatives[row] >= 0:
            continue
        own = slice(ends[row] - counts[row], ends[row])
        if (free := int((representatives[targets[own]] < 0).sum())) < -most:
            heapq.heappush(waiting, (-free, row))
            continue
        is_nearer = bits[own] > best_bits[targets[own]]  # than the representative that it has so far
        representatives[targets[own][is_nearer]], best_bits[targets[own][is_nearer]] = row, bits[own][is_nearer]
        representatives[row], best_bits[row] = row, np.inf
    return representatives
