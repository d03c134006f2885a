"""Fit the statistics of a pair of encoders by searching the training proteins against themselves."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from plmdb.models.statistics import LogChances, Statistics, log_model_share, shared_out
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.scoring.blosum import letter_log_chances
from plmdb.searching.code_scorer import CodeScorer
from plmdb.searching.comparison import Comparison
from plmdb.searching.query import Queries, Query
from plmdb.searching.target import Target
from plmdb.training import proteins as training
from plmdb.training.corpus import Relations, Rows
from plmdb.training.significance import fit_tail

log = logging.getLogger(__name__)

_NEAREST, _RANDOM, _RELATIVES = 250, 6, 40
_ALWAYS_TRACED, _TRACED_SHARE = math.log(1e-3), 0.05  # pairs with a higher first chance are sampled
_FEWEST_IN_TAIL = 2  # hits, which is one pair from both sides
_STEEPEST = -1.0  # a score is in nats, and the few highest pairs must not promise more than that
_TELLING = 2  # nats; the order of pairs whose first look says less does not matter
_PROBABILITY_KNOTS = np.log([1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1])


class LabelledPairs(NamedTuple):
    queries: Rows
    targets: Rows
    stands_for: NDArray[np.float64]  # how many pairs each one represents
    same_fold: NDArray[np.bool_]
    homologous: NDArray[np.bool_]
    evidence: NDArray[np.float64]
    letter_points: NDArray[np.float64]


def labelled_proteins(data: Path, share: float) -> list[training.Protein]:
    """Pfam misses domains, so full-length proteins cannot be known to be unrelated, and are left out."""
    domains, made, _ = training.training_proteins(data, share)
    return [*domains, *made, *training.peptides(domains, np.random.default_rng(4))]


def _drawn(rng: np.random.Generator, rows: Rows, count: int) -> tuple[Rows, NDArray[np.float64]]:
    drawn = rng.permutation(rows)[:count]
    return drawn, np.full(len(drawn), len(rows) / max(len(drawn), 1))


def sampled_rows(
    rng: np.random.Generator, best_first: Rows, same_fold: NDArray[np.bool_], nearest: int = _NEAREST
) -> tuple[Rows, NDArray[np.float64]]:
    """The nearest unrelated ones, where the tail is, a few others and some relatives; and what each stands for."""
    near, far = np.split(best_first[~same_fold[best_first]], [nearest])
    groups = (near, nearest), (far, _RANDOM), (best_first[same_fold[best_first]], _RELATIVES)
    rows, stands_for = map(np.concatenate, zip(*(_drawn(rng, *group) for group in groups), strict=True))
    return rows, stands_for


def _sample_pairs(query: Query, target: Target, scorer: CodeScorer, relations: Relations) -> LabelledPairs:
    assert query.coded
    rng, every, row = np.random.default_rng(query.row), np.arange(len(target)), np.array([query.row])
    same_fold, homologous = (relations.share(level, row, every)[0] for level in ("folds", "superfamilies"))
    vector_scores = target.vector_scores(query.coded.vectors, every)
    nearest = np.argsort(-vector_scores[:, 1], kind="stable")
    rows, stands_for = sampled_rows(rng, nearest[~target.are_copies(query, nearest)], same_fold)
    comparison = Comparison(scorer.scoring, scorer.residues(query), query.profile)
    scores = comparison.code_scores(target.codes(rows))
    first = scorer.first_log_chances((query.coded.traits, target.traits(rows)), scores, vector_scores[rows])
    shares = np.where((first < _ALWAYS_TRACED) | (stands_for > 1) | same_fold[rows], 1, _TRACED_SHARE)
    kept = rng.random(len(rows)) < shares
    rows, proteins = rows[kept], target.codes(rows[kept])
    evidence = comparison.path_evidence(proteins, comparison.code_paths(proteins), first[kept], scores[kept]).evidence
    labels = same_fold[rows], homologous[rows]
    return LabelledPairs(
        row.repeat(len(rows)), rows, (stands_for / shares)[kept], *labels, evidence, comparison.letter_points(proteins)
    )


def _logistic(features: NDArray[Any], true: NDArray[Any], false: NDArray[Any]) -> NDArray[np.float64]:
    """The coefficients, where each row counts as `true` examples of one class and `false` of the other."""

    def loss(coefficients: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        logits = features @ coefficients
        slopes = (true + false) * special.expit(logits) - true
        return true @ np.logaddexp(0, -logits) + false @ np.logaddexp(0, logits), slopes @ features

    return optimize.minimize(loss, np.zeros(features.shape[1]), jac=True, method="BFGS").x


def _fit_weights(
    pairs: LabelledPairs, is_held_out: NDArray[np.bool_], model_shares: NDArray[np.float64], telling: float
) -> NDArray[np.float64]:
    """On pairs that the head never saw. Each query counts once, however many relatives it has."""
    usable = is_held_out[pairs.queries] & is_held_out[pairs.targets] & (pairs.evidence[:, 0] > telling)
    true = np.zeros(len(usable))
    for weight, kin in ((1.0, pairs.homologous & usable), (0.3, pairs.same_fold & ~pairs.homologous & usable)):
        true += weight * kin / np.bincount(pairs.queries, kin).clip(1)[pairs.queries]
    true, false = true * model_shares, (usable & ~pairs.same_fold) * pairs.stands_for * model_shares
    features = np.column_stack([pairs.evidence - pairs.evidence.mean(axis=0), np.ones(len(true))])
    coefficients = _logistic(features[usable], true[usable] / true.sum(), false[usable] / is_held_out.sum())
    return coefficients[:-1] / coefficients[0]


def _fit_log_odds(log_chances: LogChances, pairs: LabelledPairs, is_used: NDArray[np.bool_]) -> NDArray[np.float64]:
    """At each knot. Sharing only a fold counts as neither homologous nor unrelated."""
    basis = np.column_stack(
        [np.interp(log_chances, _PROBABILITY_KNOTS, unit) for unit in np.eye(len(_PROBABILITY_KNOTS))]
    )
    true, false = (pairs.stands_for * is_used * label for label in (pairs.homologous, ~pairs.same_fold))
    # Half a false pair among the surest keeps their odds finite.
    false[np.argmin(np.where(is_used, log_chances, np.inf))] += 0.5
    return np.minimum.accumulate(_logistic(basis, true / true.sum(), false / true.sum()))


def quarters_of(relations: Relations) -> NDArray[np.int64]:
    """0 or 1 for the domains of the second half, by their folds; -1 for all other proteins."""
    is_split = (relations.kinds == "domain") & (relations.halves == 1)
    folds = [min(protein.folds, default="") for protein in relations.proteins]
    quarter_of = training.halves(itertools.compress(folds, is_split))
    return np.where(is_split, [quarter_of.get(fold, -1) for fold in folds], -1)


def fitted_statistics(
    pairs: LabelledPairs, relations: Relations, lengths: Rows, is_held_out: NDArray[np.bool_], telling: float = _TELLING
) -> Statistics:
    shorter = np.minimum(lengths[pairs.queries], lengths[pairs.targets])
    model_shares = np.exp(log_model_share(shorter))  # a peptide's pairs count as far as the model is listened to
    weights = _fit_weights(pairs, is_held_out, model_shares, telling)
    null, counted = ~pairs.same_fold, pairs.stands_for * model_shares
    tail = fit_tail((pairs.evidence[null] * weights).sum(axis=1), counted[null], _FEWEST_IN_TAIL, _STEEPEST)
    provenance = f"{len(lengths):,} proteins, {pairs.stands_for[null].sum():.2g} unrelated pairs"
    statistics = Statistics(provenance, weights, tail, _PROBABILITY_KNOTS, 0 * _PROBABILITY_KNOTS)

    by_letters = letter_log_chances(pairs.letter_points, lengths[pairs.queries], lengths.mean()).chances
    by_model, by_letters = shared_out(statistics.model_log_chances(pairs.evidence), by_letters, shorter)
    # A probability depends on how common homologs are: here, as among a quarter of SCOPe40's folds.
    quarters = np.where(is_held_out, quarters_of(relations), -1)
    is_used = (quarters[pairs.queries] >= 0) & (quarters[pairs.queries] == quarters[pairs.targets])
    return replace(statistics, homology_log_odds=_fit_log_odds(-np.logaddexp(-by_model, -by_letters), pairs, is_used))


def fit_statistics(
    queries: Queries, target: Target, proteins: Sequence[training.Protein], workers: Workers
) -> Statistics:
    """Both sides hold `proteins`, in that order."""
    assert queries.coded
    relations, scorer = Relations(proteins), CodeScorer(queries.coded.encoder, target.encoder, target.size, math.inf)
    parts = []
    with progress("Comparing", len(queries), "queries") as bar:
        for part in workers.map(
            lambda row: _sample_pairs(queries[row], target, scorer, relations), range(len(queries))
        ):
            parts.append(part)
            bar.update()
    pairs = LabelledPairs(*map(np.concatenate, zip(*parts, strict=True)))
    return fitted_statistics(pairs, relations, target.lengths(np.arange(len(target))), relations.halves == 1)
