"""The candidates that searches have embedded, kept with their target.

They lie in a few layers, each up to four times as large as the one below. New proteins are merged with the
lowest layers, so that each is rewritten only a few times however many searches add to them.
"""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import xxhash

from plmdb.batching import sizes
from plmdb.db.embeddings import Detail, Embedding, EmbeddingWriter
from plmdb.encoders.encoder import Arrays, Encoder
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import layer_names
from plmdb.storage.locks import locked
from plmdb.storage.writer import commit, draft_layer, remove_layer

EmbeddedProtein = tuple[bytes, int, Arrays]  # its digest, its length and its embedding
PREFIX = "candidates-"
SMALLEST = 2**18  # residues in the lowest layer
_LEVELS = 12


def _stem(encoder: Encoder, detail: Detail) -> str:
    kind = fingerprint(encoder.model.weights, xxhash.xxh3_128_hexdigest(encoder.calibration_file), detail.precision)
    return f"{PREFIX}{encoder.model.name}-{kind[:8]}"


def all_candidates(database: StrPath) -> list[Embedding]:
    return list(Embedding.readable(database, layer_names(database, PREFIX)))


def kept_candidates(database: StrPath, encoder: Encoder, detail: Detail) -> list[Embedding]:
    """Proteins only move upwards, so a reader that goes the same way misses none while another search merges."""
    return list(Embedding.readable(database, (f"{_stem(encoder, detail)}-{level}" for level in range(_LEVELS))))


def _proteins(embedding: Embedding) -> Iterator[EmbeddedProtein]:
    for row, length in enumerate(sizes(embedding.layer["offsets"], range(embedding.proteins))):
        yield embedding.layer["digests"][row], length, embedding.protein(row)


def keep_candidates(database: Path, encoder: Encoder, detail: Detail, proteins: Sequence[EmbeddedProtein]) -> None:
    stem, merged, residues = _stem(encoder, detail), [], sum(length for _, length, _ in proteins)
    with locked(database, stem, wait=True):  # searches at the same time take turns
        for level in range(_LEVELS):
            for embedding in Embedding.readable(database, [name := f"{stem}-{level}"]):
                if not embedding.encoder.same_as(encoder):
                    raise PlmdbError(f"{database}: its {name} layer is of another model with the same name; rename one")
                merged.append(embedding)
                residues += int(embedding.layer["offsets"][-1])
            if residues <= SMALLEST * 4**level:
                break
        with draft_layer(database, name) as draft:
            writer = EmbeddingWriter(draft, encoder, detail)
            for protein in itertools.chain(*map(_proteins, merged), proteins):
                writer.add(*protein)
            commit(draft, secrets.token_hex(16), **writer.finish())
        for lower in merged:
            if lower.layer.name != name:
                remove_layer(database, lower.layer.name)


def remove_candidates(database: Path, whole: Embedding) -> None:
    """Those that this embedding of the whole database makes redundant."""
    for kept in all_candidates(database):
        if whole.can_supply(kept.encoder, kept.detail):
            with locked(database, _stem(kept.encoder, kept.detail), wait=True):
                remove_layer(database, kept.layer.name)
