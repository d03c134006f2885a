"""Fit a whole calibration."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from plmdb.models.calibration import VERSION, Calibration, Heads
from plmdb.models.heads import CodeHead, Floats, pool
from plmdb.parallel import Workers
from plmdb.readers.tmscores import read_tm_scores
from plmdb.scoring.alignment import Residues
from plmdb.scoring.neighbours import Vectors
from plmdb.training import codes, vectors
from plmdb.training.corpus import Corpus, Relations, Rows
from plmdb.training.predictor import indexed_pairs, train_predictor
from plmdb.training.proteins import structure_alignments, structures, training_proteins
from plmdb.training.significance import Encoded, fit_significance
from plmdb.training.states import StateCache

log = logging.getLogger(__name__)


def fit_heads(corpus: Corpus, code_head: CodeHead, workers: Workers) -> Heads:
    def pooled(row: int) -> tuple[Floats, Floats]:
        states = corpus.states(row)
        return pool(states[:, -1], code_head(states)[1], vectors.WINDOW)

    vector_head = vectors.fit_vector_head(list(workers.map(pooled, range(len(corpus)))))
    return Heads(code_head, vector_head, codes.SCORING)


def encode(corpus: Corpus, rows: Rows, heads: Heads, workers: Workers) -> Encoded:
    parts = list(workers.map(lambda row: heads(corpus.proteins[row].sequence, corpus.states(row)), rows))
    joined: dict[str, NDArray[Any]] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    letters = np.frombuffer(b"".join(corpus.proteins[row].sequence for row in rows), np.uint8)
    vector_offsets = np.cumsum([0, *(len(part["vectors"]) for part in parts)])
    return Encoded(
        Residues(letters, joined["codes"]),
        np.r_[0, corpus.lengths[rows].cumsum()],
        Vectors(joined["vectors"], joined["vector_scales"], vector_offsets),
        joined["traits"],
    )


def fit_predictors(data: Path, share: float, layers: Sequence[int], heads: Heads, cache: StateCache) -> list[Any]:
    proteins = structures(data, share)
    means = cache.states([protein.sequence for protein in proteins], layers, with_means=True)[-1]
    corpus, rows = Corpus([proteins], layers, cache), np.arange(len(proteins))
    wholes = encode(corpus, rows, heads, cache.workers).vectors.whole(rows)
    scored = read_tm_scores(data / "scope/tmscores_train.tsv.gz")
    pairs = indexed_pairs(scored, {protein.name: row for row, protein in enumerate(proteins)})
    kinds = {"calibrated": wholes, "mean": np.array(means)}
    return [train_predictor(f"{cache.model.name} {kind}", own, corpus.lengths, *pairs) for kind, own in kinds.items()]


def fit_calibration(data: Path, layers: Sequence[int], share: float, steps: int, cache: StateCache) -> Calibration:
    torch.set_num_threads(cache.workers.threads)
    corpus = Corpus(training_proteins(data, share), layers, cache)
    code_head = codes.train_code_head(corpus, np.flatnonzero(corpus.halves == 0), structure_alignments(data), steps)
    log.info("Fitting the vectors, the E-values and the SS-predictors")
    heads = fit_heads(corpus, code_head, cache.workers)
    rows = np.flatnonzero(corpus.halves == 1)
    held_out, relations = (
        encode(corpus, rows, heads, cache.workers),
        Relations([corpus.proteins[row] for row in rows.tolist()]),
    )
    significance = fit_significance(relations, held_out, held_out, heads.scoring, cache.workers)
    # Pairs grow as the square of the proteins, so the predictors get a larger share.
    predictors = fit_predictors(data, share**0.5, layers, heads, cache)
    options = f"--model {cache.model.name} --layers {','.join(map(str, layers))} --sample {share:g} --steps {steps}"
    provenance = f"plmdb calibrate {options}: {len(corpus)} proteins, {corpus.offsets[-1]} residues"
    return Calibration(VERSION, cache.model.weights, provenance, np.array(layers), heads, significance, *predictors)
