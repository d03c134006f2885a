"""Each pair's predicted TM-score and similarity."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.encoders.encoder import Encoder
from plmdb.encoders.files import Model
from plmdb.encoders.registry import is_esm1b, shipped_calibration
from plmdb.errors import PlmdbError
from plmdb.models.calibration import read_calibration
from plmdb.models.heads import unit
from plmdb.models.predictor import PairPredictor, Predictor, Product
from plmdb.options import PredictOptions, StrPath
from plmdb.papers.ss_predictor import plmsearch_similarity, read_predictor
from plmdb.parallel import Workers
from plmdb.scoring.hits import Columns, take
from plmdb.searching.query import Batches, Found, Query
from plmdb.searching.target import Target

_TARGET_BLOCK = 2048
_NEED_A_PREDICTOR = ("plmsearch", "tmscore")


def find_predictor(encoder: Encoder, options: PredictOptions) -> Predictor | None:
    """None only if the similarity can do without one."""
    if options.predictor:
        return read_predictor(Path(options.predictor))
    if encoder.is_calibrated:
        return encoder.calibration.predictor
    if shipped := shipped_calibration(encoder.model):
        return read_calibration(shipped.read_bytes(), shipped).mean_predictor
    if options.similarity in _NEED_A_PREDICTOR:
        raise missing_predictor(encoder.model)
    return None


def missing_predictor(model: Model) -> PlmdbError:
    remedy = "train one with plmdb trainpredictor"
    if is_esm1b(model):
        remedy = "PLMSearch's is plmsearch.sav in https://zenodo.org/records/11480660"
    return PlmdbError(f"{model.name} needs an SS-predictor, given with --predictor FILE; {remedy}")


def _check_fit(predictor: Predictor, target: Target, path: StrPath) -> None:
    encoder = target.encoder
    trained_on = predictor.vectors if isinstance(predictor, PairPredictor) else "last-layer mean"
    fits = trained_on == encoder.vector_kind if isinstance(predictor, PairPredictor) else not encoder.is_calibrated
    if not fits or predictor.width != target.whole_vectors(np.zeros(1, np.int64)).shape[1]:
        raise PlmdbError(
            f"{path}: predicts from {trained_on} vectors of {predictor.width} values, "
            f"not from these {encoder.vector_kind} vectors"
        )


class Comparer:
    """Compares whole-protein vectors in floating point. Higher similarity is always nearer."""

    def __init__(self, target: Target, options: PredictOptions, product: Product = np.matmul) -> None:
        self._target, self._product, self._measure = target, product, options.similarity or "cosine"
        self._predictor = find_predictor(target.encoder, options)
        if self._predictor and options.predictor:
            _check_fit(self._predictor, target, options.predictor)

    def block(self, queries: Sequence[Query], rows: NDArray[Any], with_tm_score: bool = False) -> Columns:
        """Matrices of [query, target]."""
        vectors, targets = np.stack([query.whole for query in queries]), self._target.whole_vectors(rows)
        columns = {}
        if self._predictor and (with_tm_score or self._measure in _NEED_A_PREDICTOR):
            lengths = np.array([len(query.letters) for query in queries])
            columns["tm_score"] = self._predictor(vectors, lengths, targets, self._target.lengths(rows), self._product)
        if self._measure == "tmscore":
            similarity = columns["tm_score"]
        elif self._measure == "euclidean":
            vectors, targets = vectors.astype(np.float64), targets.astype(np.float64)
            products = self._product(vectors, targets.T)
            squares = (vectors**2).sum(axis=1)[:, None] + (targets**2).sum(axis=1) - 2 * products
            similarity = 1 / (1 + np.sqrt(squares.clip(0)))
        else:
            similarity = self._product(unit(vectors), unit(targets).T)
            if self._measure == "plmsearch":
                similarity = plmsearch_similarity(similarity, columns["tm_score"])
        return columns | {"similarity": similarity.astype(np.float32)}

    def pairs(self, query: Query, rows: NDArray[Any]) -> Columns:
        blocks = [
            self.block([query], rows[start : start + _TARGET_BLOCK], with_tm_score=True)
            for start in range(0, max(len(rows), 1), _TARGET_BLOCK)
        ]
        return {name: np.concatenate([block[name][0] for block in blocks]) for name in blocks[0]}


def predict_hits(
    batches: Batches, target: Target, comparer: Comparer, min_similarity: float | None, workers: Workers
) -> Batches:
    """Candidates are sorted by similarity, identical sequences first. Alignments keep their order."""

    def predict(query: Query, hits: Columns) -> Found:
        hits = hits | comparer.pairs(query, hits["target"])
        is_copy, similarity = target.are_copies(query, hits["target"]), hits["similarity"]
        order = np.arange(len(similarity)) if "evalue" in hits else np.lexsort((hits["target"], -similarity, ~is_copy))
        if min_similarity is not None:
            order = order[(is_copy | (similarity > min_similarity))[order]]
        return Found(query, take(hits, order))

    return workers.map(lambda batch: [predict(*found) for found in batch], batches)
