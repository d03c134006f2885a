"""From the evidence about a pair to the chance that unrelated proteins look as alike."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
# A prior, not a fit: fewer than one unrelated pair in a thousand shares a Pfam clan.
CLAN_LOG_ODDS = math.log(1000)
VECTOR_UNIT = 5
_STRONG_SCORE = 20.0
_HIGHEST_FLOOR = 4.5  # a calibration from a small sample has seen too few homologs to be trusted above this


class Traits(NamedTuple):
    """What makes some proteins score higher than others by chance."""

    length: Any
    repetitiveness: Any  # the score against its own reverse, in perfect matches
    weight: Any  # the mean weight of its residues


def evidence(scores: NDArray[Any], vector_scores: Floats) -> Floats:
    """`scores` count perfect matches; `vector_scores` is what `pair_scores` gives."""
    logs = np.log1p(scores)
    return np.column_stack([logs, np.maximum(logs - math.log1p(_STRONG_SCORE), 0), vector_scores / VECTOR_UNIT]).astype(
        np.float32
    )


def context(first: Traits, second: Traits) -> Floats:
    """The same whichever protein comes first."""
    sizes = [np.log(side.length) - 5 for side in (first, second)]
    domains = [-np.log(1 / side.length + 1 / 400) - 5 for side in (first, second)]
    repeats = [np.log1p(side.repetitiveness) - 1 for side in (first, second)]
    columns = [
        (sizes[0] + sizes[1]) / 2,
        domains[0] + domains[1],
        abs(domains[0] - domains[1]),
        repeats[0] + repeats[1],
        np.minimum(*repeats),
        4 * (first.weight + second.weight) - 7,
    ]
    return np.column_stack(columns).astype(np.float32)


@dataclass(frozen=True)
class PairModel:
    """Log odds of homology. The context sets the weights, which are positive: more evidence never hurts."""

    hidden: Floats
    hidden_bias: Floats
    output: Floats  # [context + hidden, evidence + 1]
    output_bias: Floats

    def __call__(self, evidence: Floats, context: Floats) -> NDArray[np.float64]:
        # einsum, unlike BLAS, gives a pair the same bits whichever other pairs come with it.
        hidden = np.tanh(np.einsum("pi,ij->pj", context, self.hidden) + self.hidden_bias)
        outputs = np.einsum("pi,ij->pj", np.hstack([context, hidden]), self.output) + self.output_bias
        weighted = (np.logaddexp(0, outputs[:, :-1]) * evidence).sum(axis=1)
        return np.asarray(weighted + outputs[:, -1], np.float64)


@dataclass(frozen=True)
class Tail:
    """The log share of unrelated pairs above each score, and its slope past the last one."""

    scores: NDArray[np.float64]
    log_shares: NDArray[np.float64]
    slope: float

    def __call__(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.interp(scores, self.scores, self.log_shares) + self.slope * np.maximum(scores - self.scores[-1], 0)


@dataclass(frozen=True)
class VectorFloor:
    """The vector score that nearly all homologs have whose pair score reaches each log share."""

    log_shares: NDArray[np.float64]
    scores: NDArray[np.float64]

    def __call__(self, log_share: float) -> float:
        return min(float(np.interp(log_share, self.log_shares, self.scores, right=-np.inf)), _HIGHEST_FLOOR)


def bits(log_evalues: NDArray[np.float64], query_length: int, residues: int) -> NDArray[np.float64]:
    """On MMseqs2's scale: E = query length * database residues / 2 ** bits."""
    return (math.log(query_length * residues) - log_evalues) / math.log(2)
