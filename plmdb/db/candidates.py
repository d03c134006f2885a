"""The candidates that searches have embedded, kept with their target.

They lie in a few layers, each up to four times as large as the one below. New proteins are merged with the
lowest layers, so that each is rewritten only a few times however many searches add to them.
"""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import xxhash

from plmdb.db.embeddings import Arrays, Detail, Embedding, EmbeddingWriter, Recipe
from plmdb.db.layer import StrPath, fingerprint, layer_names
from plmdb.db.writer import commit, draft_layer, locked, remove_layer
from plmdb.options import Precision
from plmdb.parallel import sizes

Protein = tuple[bytes, int, Arrays]  # its digest, its length and its embedding
PREFIX = "candidates-"
SMALLEST = 2**18  # residues in the lowest layer
_LEVELS = 12


def _stem(recipe: Recipe, precision: Precision) -> str:
    kind = fingerprint(recipe.model.weights, xxhash.xxh3_128_hexdigest(recipe.calibration_file), precision)
    return f"{PREFIX}{recipe.model.name}-{kind[:8]}"


def all_candidates(database: StrPath) -> list[Embedding]:
    return list(Embedding.readable(database, layer_names(database, PREFIX)))


def kept_candidates(database: StrPath, recipe: Recipe, precision: Precision) -> list[Embedding]:
    """Proteins only move upwards, so a reader that goes the same way misses none while another search merges."""
    return list(Embedding.readable(database, (f"{_stem(recipe, precision)}-{level}" for level in range(_LEVELS))))


def _proteins(embedding: Embedding) -> Iterator[Protein]:
    for row, length in enumerate(sizes(embedding.layer["offsets"], range(embedding.proteins))):
        yield embedding.layer["digests"][row], length, embedding.protein(row)


def keep_candidates(database: Path, recipe: Recipe, precision: Precision, proteins: Sequence[Protein]) -> None:
    stem, merged, residues = _stem(recipe, precision), [], sum(length for _, length, _ in proteins)
    with locked(database, stem, wait=True):  # searches at the same time take turns
        for level in range(_LEVELS):
            for embedding in Embedding.readable(database, [name := f"{stem}-{level}"]):
                merged.append(embedding)
                residues += int(embedding.layer["offsets"][-1])
            if residues <= SMALLEST * 4**level:
                break
        with draft_layer(database, name) as draft:
            writer = EmbeddingWriter(draft, recipe, Detail(precision))
            for protein in itertools.chain(*map(_proteins, merged), proteins):
                writer.add(*protein)
            commit(draft, secrets.token_hex(16), **writer.finish())
        for lower in merged:
            if lower.layer.name != name:
                remove_layer(database, lower.layer.name)


def remove_candidates(database: Path, whole: Embedding) -> None:
    """Those that this embedding of the whole database makes redundant."""
    for kept in all_candidates(database):
        if kept.recipe.agrees_with(whole.recipe) and whole.suffices(kept.detail):
            with locked(database, _stem(kept.recipe, kept.detail.precision), wait=True):
                remove_layer(database, kept.layer.name)
