"""Fit a profile head, and its statistics on a quarter of the folds that it never saw."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from plmdb.models.profiles import ProfileHead, ProfileModel, excess, profile_evidence
from plmdb.models.statistics import Statistics
from plmdb.parallel import Workers
from plmdb.scoring.alignment import Proteins, Residues
from plmdb.scoring.letters import LetterProfile
from plmdb.scoring.predicted import PredictedProfile, log_sums
from plmdb.searching.comparison import LetterComparison
from plmdb.training import proteins as training
from plmdb.training.corpus import Corpus
from plmdb.training.profile_head import train_profile_head
from plmdb.training.states import StateCache
from plmdb.training.statistics import LabelledPairs, fitted_statistics, quarters_of, sampled_rows


def _sample_pairs(corpus: Corpus, row: int, head: ProfileHead, others: NDArray[np.int64]) -> LabelledPairs:
    sequence, query = corpus.proteins[row].sequence, np.array([row])
    letters = LetterProfile.of(np.frombuffer(sequence, np.uint8))
    profile, others = PredictedProfile.of(head(sequence, corpus.states(row)), letters), others[others != row]
    proteins = Proteins(Residues.plain(corpus.letters), corpus.offsets[others], corpus.lengths[others])
    same_fold, homologous = (corpus.share(level, query, others)[0] for level in ("folds", "superfamilies"))
    sums = log_sums(profile.odds, proteins)
    best_first = np.argsort(-excess(sums, len(sequence), proteins.lengths), kind="stable")
    kept, stands_for = sampled_rows(np.random.default_rng(row), best_first, same_fold, nearest=64)
    proteins = proteins.take(kept)
    evidence = profile_evidence(
        len(sequence), proteins.lengths, sums[kept], log_sums(profile.backwards().odds, proteins)
    )
    points = LetterComparison(letters).letter_points(proteins)
    return LabelledPairs(
        query.repeat(len(kept)), others[kept], stands_for, same_fold[kept], homologous[kept], evidence, points
    )


def fit_profile_statistics(
    corpus: Corpus, head: ProfileHead, is_held_out: NDArray[np.bool_], workers: Workers
) -> Statistics:
    """The held-out proteins are the queries, and all are targets."""
    every = np.arange(len(corpus))
    parts = workers.map(lambda row: _sample_pairs(corpus, row, head, every), np.flatnonzero(is_held_out).tolist())
    pairs = LabelledPairs(*map(np.concatenate, zip(*parts, strict=True)))
    return fitted_statistics(pairs, corpus, corpus.lengths, is_held_out, telling=-math.inf)


def split_by_quarter(corpus: Corpus) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which proteins are trained on, and which are held out. One that was made of both kinds is neither."""
    is_in_quarter = quarters_of(corpus) == 1
    held_folds = frozenset().union(*(protein.folds for protein in itertools.compress(corpus.proteins, is_in_quarter)))
    is_trained = np.array([not protein.folds & held_folds for protein in corpus.proteins])
    is_held_out = np.array([protein.folds <= held_folds for protein in corpus.proteins])
    is_decoy = corpus.kinds == "decoy"
    is_held_out[is_decoy] = corpus.halves[is_decoy] == 1
    return is_trained & ~is_held_out, is_held_out


def fit_profile_model(data: Path, layers: Sequence[int], share: float, steps: int, cache: StateCache) -> ProfileModel:
    torch.set_num_threads(cache.workers.threads)
    corpus = Corpus(training.training_proteins(data, share)[:2], layers, cache)
    is_trained, is_held_out = split_by_quarter(corpus)
    head = train_profile_head(data, corpus, np.flatnonzero(is_trained), layers, share, steps, cache)
    return ProfileModel(head, fit_profile_statistics(corpus, head, is_held_out, cache.workers))
