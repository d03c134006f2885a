"""Embed a database's proteins, each distinct sequence once."""

import logging
import shutil
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.embeddings import Arrays, Embedding, EmbeddingWriter, Recipe, embedding_fingerprint
from plmdb.db.layer import StrPath, is_current, open_layer
from plmdb.db.sequences import Sequences
from plmdb.db.writer import draft_layer
from plmdb.errors import PlmdbError
from plmdb.models.calibration import read_calibration, shipped_calibration
from plmdb.models.catalogue import Model, find_model, identified
from plmdb.models.encoders import choose_device, load_encoder
from plmdb.models.esm import layer_norm
from plmdb.models.running import embed_each, estimate_seconds
from plmdb.options import DEFAULT_MODEL, Options, Representation
from plmdb.progress import duration, progress

log = logging.getLogger(__name__)

_BYTES_PER_RESIDUE = 72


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


def embed_rows(
    sequences: Sequences, rows: NDArray[Any], recipe: Recipe, options: Options, keep_residues: bool = False
) -> Generator[Arrays]:
    """Says how long it will take, then embeds the rows in order."""
    if not len(rows):
        return
    encoder = load_encoder(identified(recipe.model), choose_device(options.gpu), options.precision)
    layers = recipe.calibration.layers.tolist() if recipe.calibration_file else [encoder.depth]

    def reduce(sequence: bytes, states: NDArray[np.float32]) -> Arrays:
        if not np.isfinite(states).all():
            raise PlmdbError(f"{recipe.model.name} overflowed on a protein; embed with --precision float32")
        if recipe.calibration_file:
            return recipe.calibration.heads(sequence, layer_norm(states))
        return mean_arrays(states[:, 0], keep_residues)

    lengths = sequences.lengths(rows)
    total, started = int(lengths.sum()), time.monotonic()
    if log.isEnabledFor(logging.INFO):
        seconds = estimate_seconds(encoder, layers, lengths, options.threads)
        expected = f"about {duration(seconds)}" if seconds else "a few seconds"
        log.info("Embedding %s proteins (%s residues) with %s: %s", f"{len(rows):,}", f"{total:,}", recipe, expected)
    with progress("Embedding", total, "residues") as bar:
        embedded = embed_each(encoder, layers, lambda i: sequences[rows[i]], lengths.tolist(), reduce, options.threads)
        for i, arrays in enumerate(embedded, 1):
            bar.update(lengths[i - 1])
            if i == len(rows):
                bar.close()
                log.info("Embedded in %s", duration(time.monotonic() - started))
            yield arrays


def _first_copies(sequences: Sequences) -> NDArray[np.int64]:
    """For each row, the first row with the same sequence."""
    order = sequences.layer["digest_order"]
    ordered = sequences.digests[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    first = np.empty(len(order), np.int64)
    first[order] = np.repeat(order[starts], np.diff(starts, append=len(order)))
    return first


def _lenders(sequences: Sequences, donors: Sequence[Embedding]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each row, the donor that holds its sequence, or -1, and the row there."""
    lender, rows = np.full(len(sequences), -1), np.full(len(sequences), -1)
    for number, donor in enumerate(donors):
        found = donor.rows_of(sequences.digests)
        lender[found >= 0], rows[found >= 0] = number, found[found >= 0]
    return lender, rows


def _check_disk(database: Path, recipe: Recipe, residues: int) -> None:
    needed, free = _BYTES_PER_RESIDUE * residues, shutil.disk_usage(database).free
    if recipe.calibration_file and needed > free:
        raise PlmdbError(
            f"{database}: embedding needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free; make room"
        )


def write_embedding(
    sequences: Sequences,
    recipe: Recipe,
    options: Options,
    *,
    keep_residues: bool = False,
    others: Sequence[Embedding] = (),
    imported: tuple[str, NDArray[np.bool_], Callable[[int], Arrays]] | None = None,
) -> Embedding:
    """Add the layer unless it is there. What the database's old layer or `others` hold is copied.

    `imported` gives a file's digest, the rows that it has, and a reader for them.
    """
    database, name = sequences.layer.database, recipe.layer_name
    source, is_imported, read_imported = imported or ("", np.zeros(len(sequences), bool), None)
    facts = {"precision": options.precision, "residue_states": keep_residues, "imported": source}
    if is_current(database, name, embedding_fingerprint(sequences, recipe, **facts)):
        log.info("%s: already embedded with %s", database, recipe)
        return Embedding(open_layer(database, name))
    donors = [
        donor
        for donor in [*others, *Embedding.intact(database, name)]
        if donor.recipe.agrees_with(recipe) and donor.suffices(options.precision, keep_residues)
    ]
    lender, lent_rows = _lenders(sequences, donors)
    first = _first_copies(sequences)
    is_new = (first == np.arange(len(first))) & (lender < 0) & ~is_imported
    if is_new.any():
        recipe = replace(recipe, model=identified(recipe.model))
    with draft_layer(database, name, resumable=True) as draft:
        writer = EmbeddingWriter(draft, sequences, recipe, **facts)
        done = len(writer)
        if done:
            log.info("%s: continuing after %s proteins", database, f"{done:,}")
        _check_disk(database, recipe, sequences.offsets[-1] - sequences.offsets[done])
        fresh = embed_rows(sequences, np.flatnonzero(is_new[done:]) + done, recipe, options, keep_residues)
        with closing(fresh):
            for row in range(done, len(sequences)):
                if read_imported and is_imported[row]:
                    arrays = read_imported(row)
                elif lender[row] >= 0:
                    arrays = donors[lender[row]].protein(lent_rows[row])
                else:
                    arrays = next(fresh) if is_new[row] else writer.protein(first[row])
                writer.add({key: array for key, array in arrays.items() if keep_residues or key != "residue_states"})
        writer.commit()
    return Embedding(open_layer(database, name))
