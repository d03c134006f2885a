"""Choose how proteins are embedded, and embed them."""

import logging
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.embeddings import Arrays, Recipe
from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.models.calibration import read_calibration, shipped_calibration
from plmdb.models.catalogue import Model, find_model, identified
from plmdb.models.encoders import Encoder, choose_device, load_encoder
from plmdb.models.esm import layer_norm
from plmdb.models.pieces import PIECE_TOKENS
from plmdb.models.running import embed_each, estimate_seconds
from plmdb.options import DEFAULT_MODEL, Options, Representation
from plmdb.parallel import chunks
from plmdb.progress import duration, progress

log = logging.getLogger(__name__)


def new_recipe(model: Model, representation: Representation | None, calibration: StrPath | None = None) -> Recipe:
    """Calibrated if there is a calibration, unless means are asked for."""
    model = identified(model)
    path = Path(calibration) if calibration else shipped_calibration(model)
    if representation == "calibrated" and not path:
        raise PlmdbError(
            f"{model.name} has no calibration; make one with plmdb calibrate, or use --representation mean"
        )
    if representation == "mean" or not path:
        return Recipe(model)
    if read_calibration(path.read_bytes(), path).weights != model.weights:
        raise PlmdbError(f"{path}: this calibration is not for {model.name}; give its model with --model")
    return Recipe(model, path.read_bytes())


def usual_representation(options: Options) -> Representation | None:
    """What a new layer would be, where that is certain."""
    is_shipped = shipped_calibration(find_model(options.model or DEFAULT_MODEL))
    return options.representation or ("calibrated" if is_shipped else None)


def mean_arrays(states: NDArray[Any], keep_residues: bool) -> Arrays:
    means = {"means": states.mean(axis=0, keepdims=True, dtype=np.float32)}
    return means | {"residue_states": states.astype(np.float16)} if keep_residues else means


def load_model(recipe: Recipe, options: Options) -> tuple[Encoder, list[int]]:
    """The model, and which of its layers are used."""
    encoder = load_encoder(identified(recipe.model), choose_device(options.gpu), options.precision)
    if not recipe.calibration_file:
        return encoder, [encoder.depth]
    calibration = recipe.calibration
    if calibration.layers.max() > encoder.depth or len(calibration.heads.vectors.centre) != encoder.width:
        raise PlmdbError(f"the calibration of {recipe} is for another model; embed the database again")
    return encoder, calibration.layers.tolist()


def _pieces(rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (rows[part.start : part.stop] for part in chunks(range(len(rows))))


def embed_rows(
    sequences: Sequences, rows: NDArray[Any], recipe: Recipe, options: Options, keep_residues: bool = False
) -> Generator[Arrays]:
    """Says how long it will take, then embeds the rows in order."""
    if not len(rows):
        return
    encoder, layers = load_model(recipe, options)

    def reduce(sequence: bytes, states: NDArray[np.float32]) -> tuple[int, Arrays]:
        for start in range(0, len(states), PIECE_TOKENS):  # in pieces, as titin's states are 270 MB
            piece = states[start : start + PIECE_TOKENS]
            if not np.isfinite(piece).all():
                raise PlmdbError(f"{recipe.model.name} overflowed on a protein; embed with --precision float32")
            if recipe.calibration_file:
                piece[:] = layer_norm(piece)
        if recipe.calibration_file:
            return len(sequence), recipe.calibration.heads(sequence, states)
        return len(sequence), mean_arrays(states[:, 0], keep_residues)

    total, started = sum(int(sequences.lengths(own).sum()) for own in _pieces(rows)), time.monotonic()
    if log.isEnabledFor(logging.INFO):
        sample = sequences.lengths(rows[:: 1 + len(rows) // 10_000])
        seconds = estimate_seconds(encoder, layers, sample, total, options.threads)
        expected = f"about {duration(seconds)}" if seconds else "a few seconds"
        log.info("Embedding %s proteins (%s residues) with %s: %s", f"{len(rows):,}", f"{total:,}", recipe, expected)
    with progress("Embedding", total, "residues") as bar:
        embedded = embed_each(encoder, layers, map(sequences.__getitem__, rows), total, reduce, options.threads)
        for i, (length, arrays) in enumerate(embedded, 1):
            bar.update(length)
            if i == len(rows):
                bar.close()
                log.info("Embedded in %s", duration(time.monotonic() - started))
            yield arrays
