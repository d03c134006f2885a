"""Fit the pair score and its tail, on proteins that the code head was not trained on."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from plmdb.db.embeddings import Embedding
from plmdb.db.sequences import Sequences
from plmdb.models.calibration import Significance
from plmdb.models.heads import CODE_NORM, Floats
from plmdb.models.significance import VECTOR_UNIT, PairModel, Tail, Traits, VectorFloor, context, evidence
from plmdb.parallel import Workers
from plmdb.scoring.alignment import Residues, Scoring
from plmdb.scoring.neighbours import Vectors, pair_scores
from plmdb.training.corpus import Relations, Rows

_NEAREST, _RANDOM = 120, 15
_HIDDEN = 8
_MISSED_SHARE = 0.001
_POSITIVES = 20_000
_FEWEST_IN_TAIL = 60  # hits; each pair counts from both sides


class Encoded(NamedTuple):
    """Proteins as a database would hold them."""

    residues: Residues
    offsets: Rows
    vectors: Vectors
    traits: Floats

    @classmethod
    def of(cls, sequences: Sequences, embedding: Embedding) -> "Encoded":
        residues = Residues(sequences.residues, embedding.layer["codes"])
        return cls(residues, sequences.offsets[:], embedding.vectors, embedding.layer["traits"][:])

    def traits_of(self, which: Any) -> Traits:
        return Traits(self.offsets[1:][which] - self.offsets[which], *self.traits[which].T)


class Pairs(NamedTuple):
    queries: Rows
    targets: Rows
    stands_for: NDArray[np.float64]  # how many pairs each one represents
    evidence: Floats
    context: Floats


def _sample_pairs(
    relations: Relations, queries: Encoded, encoded: Encoded, scoring: Scoring, workers: Workers
) -> Pairs:
    """Each protein with its nearest neighbours, where the tail is, and with a few of the others."""
    every = np.arange(len(relations))
    labelled = relations.unrelated(every, every) | relations.share("folds", every, every)
    np.fill_diagonal(labelled, False)
    lengths = np.diff(encoded.offsets)

    def pairs_of(query: int) -> Pairs:
        others = np.flatnonzero(labelled[query])
        vector_scores = pair_scores(queries.vectors.part(query, query + 1), encoded.vectors, others)
        near, far = np.split(np.argsort(-vector_scores[:, 1]), [_NEAREST])
        drawn = np.random.default_rng(query).permutation(far)[:_RANDOM]
        chosen = np.r_[near, drawn]
        targets = others[chosen]
        aligner = scoring.aligner(queries.residues.part(*queries.offsets[query : query + 2]))
        scores = aligner.scores(encoded.residues, encoded.offsets[targets], lengths[targets]) / CODE_NORM**2
        return Pairs(
            np.full(len(targets), query),
            targets,
            np.r_[np.ones(len(near)), np.full(len(drawn), len(far) / max(len(drawn), 1))],
            evidence(scores, vector_scores[chosen]),
            context(queries.traits_of(query), encoded.traits_of(targets)),
        )

    return Pairs(*map(np.concatenate, zip(*workers.map(pairs_of, range(len(lengths))), strict=True)))


def _fit_pair_model(pairs: Pairs, true: NDArray[np.float64], false: NDArray[np.float64]) -> PairModel:
    """Logistic regression with the given weights. Plainly false pairs are thinned to save time."""
    rng = np.random.default_rng(0)
    rough = pairs.evidence[:, 0] - 0.2 * pairs.context[:, 1] + pairs.evidence[:, -1] / 4
    kept = np.minimum(0.02 * np.exp(4 * (rough - np.quantile(rough[false > 0], 0.7))).clip(1), 1)
    negatives = np.flatnonzero((false > 0) & (rng.random(len(kept)) < kept))
    rows = np.r_[rng.choice(len(true), _POSITIVES, p=true / true.sum()), negatives]
    weights = torch.tensor(np.r_[np.full(_POSITIVES, 1 / _POSITIVES), false[negatives] / kept[negatives]]).float()
    labels = (torch.arange(len(rows)) < _POSITIVES).float()
    found, around = torch.from_numpy(pairs.evidence[rows]), torch.from_numpy(pairs.context[rows])
    typical = found[:_POSITIVES].mean(0)

    torch.manual_seed(0)
    hidden, output = (
        torch.nn.Linear(around.shape[1], _HIDDEN),
        torch.nn.Linear(around.shape[1] + _HIDDEN, found.shape[1] + 1),
    )
    optimiser = torch.optim.LBFGS(
        [*hidden.parameters(), *output.parameters()], max_iter=300, line_search_fn="strong_wolfe"
    )
    with torch.no_grad():
        output.weight *= 0.1
        output.bias[-1] = -typical.sum()

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        outputs = output(torch.cat([around, hidden(around).tanh()], dim=1))
        logits = (functional.softplus(outputs[:, :-1]) * found).sum(1) + outputs[:, -1]
        total = functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")
        total = total + 2e-3 * (hidden.weight.square().sum() + output.weight.square().sum())
        total.backward()
        return total

    optimiser.step(loss)
    return PairModel(*(t.detach().numpy() for t in (hidden.weight.T, hidden.bias, output.weight.T, output.bias)))


def fit_tail(
    scores: NDArray[np.float64],
    stands_for: NDArray[np.float64],
    fewest: int = _FEWEST_IN_TAIL,
    steepest: float = -np.inf,
) -> Tail:
    order = np.argsort(-scores)
    falling, counts = scores[order], stands_for[order].cumsum()
    knots = np.geomspace(counts[-1], min(fewest, counts[-1] / 100), 25)
    at_knots, log_shares = np.interp(knots, counts, falling), np.log(knots / counts[-1])
    last = knots <= 100 * knots[-1]
    return Tail(at_knots, log_shares, max(float(np.polyfit(at_knots[last], log_shares[last], 1)[0]), steepest))


def _fit_floor(log_shares: NDArray[np.float64], vector_scores: Floats, true: NDArray[np.float64]) -> VectorFloor:
    knots = np.log([1e-6, 1e-5, 1e-4, 1e-3])
    reached = [(true > 0) & (log_shares <= knot) for knot in knots]
    floors = [
        np.quantile(vector_scores[chosen], _MISSED_SHARE, weights=true[chosen], method="inverted_cdf")
        if chosen.any()
        else 0
        for chosen in reached
    ]
    return VectorFloor(knots, np.array(floors, np.float64))


def fit_significance(
    relations: Relations, queries: Encoded, targets: Encoded, scoring: Scoring, workers: Workers
) -> Significance:
    """Both sides hold the proteins of `relations`."""
    pairs, every = _sample_pairs(relations, queries, targets, scoring, workers), np.arange(len(relations))
    homologous, same_fold = (
        relations.share(level, every, every)[pairs.queries, pairs.targets] for level in ("superfamilies", "folds")
    )
    # Each query counts once, however many relatives it has.
    true = sum(
        weight * kin / np.bincount(pairs.queries, kin).clip(1)[pairs.queries]
        for weight, kin in ((1.0, homologous), (0.3, same_fold & ~homologous))
    )
    model = _fit_pair_model(pairs, np.asarray(true), ~same_fold * pairs.stands_for / len(every))
    # Pfam misses domains, so two full-length proteins with no clan in common may still be homologs.
    is_full = relations.kinds == "full-length"
    null = ~same_fold & ~(is_full[pairs.queries] & is_full[pairs.targets])
    scores = model(pairs.evidence, pairs.context)
    tail = fit_tail(scores[null], pairs.stands_for[null])
    best_vector_scores = pairs.evidence[:, -1] * VECTOR_UNIT
    return Significance(model, tail, _fit_floor(tail(scores), best_vector_scores, true * pairs.stands_for))
