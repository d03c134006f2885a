"""What a protein's own letters predict at each of its positions, and its codes without what their neighbours share."""

import math
from typing import Any

import numpy as np

from plmdb.kernels.products import SIGNED_LIMIT
from plmdb.kernels.simd import brief_kernel, helper, inline, kernel

PERIODS = 16  # 1 stands for a biased stretch, and 7 also for a coiled coil
_COPIES = 5  # the neighbours in one phase, on each side
_EVIDENCE_REACH = 20  # residues on each side that tell whether a position lies in a repeat
_PERIOD_LOG_PRIOR = -6.0
_COMPOSITION_REACH = 100
_USUAL_LETTERS = 150  # pseudocounts that draw the composition towards the usual one


@inline
def _copies(period: int) -> int:
    return 2 * _COPIES if period == 1 else _COPIES


@helper
def _period_evidence(letters: Any, odds: Any, sums: Any) -> None:
    """sums[period - 1, i] is how much better than chance that period predicts the letters before i, in nats."""
    length = len(letters)
    for period in range(1, PERIODS + 1):
        predicted, copies = sums[period - 1, 1:], _copies(period)
        for distance in range(period, min(copies * period + 1, length), period):
            for i in range(length - distance):
                here, there = np.uint64(i), np.uint64(i + distance)
                gain = odds[np.uint64(letters[here] & 31), np.uint64(letters[there] & 31)] - 1
                predicted[here] += gain
                predicted[there] += gain
        total = 0.0
        for i in range(length):  # a neighbour beyond the ends, and one more, count as chance
            total += math.log(1 + predicted[i] / (2 * copies + 1))
            predicted[i] = total


@kernel
def expected_odds(letters: Any, odds: Any, sums: Any, nearby: Any, out: Any) -> None:
    """out[i, letter & 31]: the odds of that letter if it only shared the bias or the repeat that position i lies in.

    `odds` holds a substitution matrix's, as [letter & 31, letter & 31]. `sums` and `nearby` are zeros to work in.
    """
    length = len(letters)
    _period_evidence(letters, odds, sums)
    for j in range(min(_COMPOSITION_REACH, length)):
        for letter in range(32):
            nearby[letter] += odds[letters[j] & 31, letter]
    for i in range(length):
        for j, sign in ((i + _COMPOSITION_REACH, 1), (i - _COMPOSITION_REACH - 1, -1)):
            if 0 <= j < length:
                for letter in range(32):
                    nearby[letter] += sign * odds[letters[j] & 31, letter]
        count = min(i + _COMPOSITION_REACH + 1, length) - max(i - _COMPOSITION_REACH, 0)
        for letter in range(32):
            out[i, letter] = (nearby[letter] - odds[letters[i] & 31, letter] + _USUAL_LETTERS) / (
                count - 1 + _USUAL_LETTERS
            )
        weights, first, last = 1.0, max(i - _EVIDENCE_REACH, 0), min(i + _EVIDENCE_REACH + 1, length)
        for period in range(1, PERIODS + 1):
            log_weight = sums[period - 1, last] - sums[period - 1, first] + _PERIOD_LOG_PRIOR
            if log_weight > -4:
                reach, weight = _copies(period) * period, math.exp(log_weight)
                phase = range(max(i - reach, i % period), min(i + reach + 1, length), period)
                for j in phase:
                    for letter in range(32):
                        out[i, letter] += weight / len(phase) * odds[letters[j] & 31, letter]
                weights += weight
        for letter in range(32):
            out[i, letter] /= weights


@brief_kernel
def contrast_codes(codes: Any, reach: int, sums: Any, out: Any) -> None:
    """Subtract from each code the mean of those within `reach`, and keep its length. `sums` is zeros to work in."""
    length, width = codes.shape
    for i in range(-reach, length):
        for j, sign in ((i + reach, 1), (i - reach - 1, -1)):
            if 0 <= j < length:
                for k in range(width):
                    sums[k] += sign * codes[j, k]
        if i < 0:
            continue
        count, before, after = min(i + reach + 1, length) - max(i - reach, 0), 0, 0
        for k in range(width):
            before += codes[i, k] * codes[i, k]
            after += (count * codes[i, k] - sums[k]) * (count * codes[i, k] - sums[k])
        scale = math.sqrt(before / max(after, 1))
        for k in range(width):
            out[i, k] = min(max(np.rint(scale * (count * codes[i, k] - sums[k])), -SIGNED_LIMIT), SIGNED_LIMIT)
