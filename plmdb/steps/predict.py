"""Each pair's predicted TM-score and similarity."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError
from plmdb.models.calibration import read_calibration, shipped_calibration
from plmdb.models.predictor import BilinearPredictor, PairPredictor, Predictor, Product, read_predictor
from plmdb.models.representation import Floats, unit
from plmdb.parallel import ordered_map
from plmdb.scoring.hits import Columns, Hits, take
from plmdb.steps.sides import Sides

_PAPER_SHORTCUT = 0.995
_TARGET_BLOCK = 2048


def _find_predictor(sides: Sides) -> Predictor | None:
    recipe, path = sides.recipe, sides.options.predictor
    if not path:
        if recipe.calibration_file:
            return recipe.calibration.predictor
        shipped = shipped_calibration(recipe.model)
        return read_calibration(shipped.read_bytes(), shipped).mean_predictor if shipped else None
    predictor, kind = read_predictor(Path(path)), recipe.vector_kind
    fits = predictor.vectors == kind if isinstance(predictor, PairPredictor) else not recipe.calibration_file
    if not fits or predictor.width != len(sides.target.embedding.whole(0)):
        own = "last-layer mean" if isinstance(predictor, BilinearPredictor) else predictor.vectors
        raise PlmdbError(
            f"{path}: predicts from {own} vectors of {predictor.width} values, not from these {kind} vectors"
        )
    return predictor


def missing_predictor(model: str) -> PlmdbError:
    remedy = "train one with plmdb trainpredictor"
    if model == "esm1b":
        remedy = "PLMSearch's is plmsearch.sav in https://zenodo.org/records/11480660"
    return PlmdbError(f"{model} needs an SS-predictor, given with --predictor FILE; {remedy}")


class Comparer:
    """Compares whole-protein vectors in floating point. Higher similarity is always nearer."""

    def __init__(self, sides: Sides) -> None:
        self._query, self._target = sides.query, sides.target
        self._predictor = _find_predictor(sides)
        self._product: Product = sides.device.product if sides.device else np.matmul
        self.measure = sides.options.similarity or "cosine"
        if self.measure in ("plmsearch", "tmscore") and not self._predictor:
            raise missing_predictor(sides.recipe.model.name)

    def _tm_scores(self, queries: Floats, query_rows: Any, targets: Floats, rows: Any) -> Floats:
        assert self._predictor
        lengths = self._query.sequences.lengths(query_rows)
        return self._predictor(queries, lengths, targets, self._target.sequences.lengths(rows), self._product)

    def block(self, query_rows: NDArray[Any], rows: NDArray[Any], with_tm_score: bool = False) -> Columns:
        """Matrices of [query, target]."""
        queries, targets = self._query.embedding.whole(query_rows), self._target.embedding.whole(rows)
        columns = {}
        if self._predictor and (with_tm_score or self.measure in ("plmsearch", "tmscore")):
            columns["tm_score"] = self._tm_scores(queries, query_rows, targets, rows)
        if self.measure == "tmscore":
            similarity = columns["tm_score"]
        elif self.measure == "euclidean":
            queries, targets = queries.astype(np.float64), targets.astype(np.float64)
            squares = (
                (queries**2).sum(axis=1)[:, None] + (targets**2).sum(axis=1) - 2 * self._product(queries, targets.T)
            )
            similarity = 1 / (1 + np.sqrt(squares.clip(0)))
        else:
            similarity = self._product(unit(queries), unit(targets).T)
            if self.measure == "plmsearch":
                similarity = np.where(similarity > _PAPER_SHORTCUT, similarity, similarity * columns["tm_score"])
        return columns | {"similarity": similarity.astype(np.float32)}

    def pairs(self, query: int, rows: NDArray[Any]) -> Columns:
        blocks = [
            self.block(np.array([query]), rows[start : start + _TARGET_BLOCK], with_tm_score=True)
            for start in range(0, max(len(rows), 1), _TARGET_BLOCK)
        ]
        return {name: np.concatenate([block[name][0] for block in blocks]) for name in blocks[0]}


def predict_hits(sides: Sides, batches: Iterable[Hits]) -> Iterator[Hits]:
    """Candidates are sorted by similarity, identical sequences first. Alignments keep their order."""
    comparer, least = Comparer(sides), sides.options.min_similarity

    def predict(query: int, columns: Columns) -> Columns:
        columns = columns | comparer.pairs(query, columns["target"])
        identical, similarity = sides.identical(query, columns["target"]), columns["similarity"]
        order = (
            np.arange(len(similarity))
            if "evalue" in columns
            else np.lexsort((columns["target"], -similarity, ~identical))
        )
        return take(columns, order if least is None else order[(identical | (similarity > least))[order]])

    def predict_batch(hits: Hits) -> Hits:
        return Hits.join(hits.first_query, [predict(*own) for own in hits.per_query()])

    return ordered_map(predict_batch, batches, sides.options.threads)
