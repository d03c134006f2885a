"""Shrink a scratch database whose proteins have mostly moved into a newer one."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plmdb.batching import chunks
from plmdb.db import sequences
from plmdb.db.embeddings import Embedding, EmbeddingWriter
from plmdb.storage.scratch import spooled
from plmdb.storage.writer import commit, draft_layer, remove_layer


def _keep_rows(embedding: Embedding, rows: np.ndarray) -> None:
    """The layer then belongs to no sequences, and serves only to be copied from."""
    layer = embedding.layer
    with draft_layer(layer.database, layer.name) as draft:
        writer = EmbeddingWriter(draft, embedding.encoder, embedding.detail)
        for row in rows:
            writer.add(layer["digests"][row], layer["offsets"][row + 1] - layer["offsets"][row], embedding.protein(row))
        commit(draft, secrets.token_hex(16), **writer.finish())


def keep_only_what_is_unique(database: Path, newer: Sequence[Embedding]) -> None:
    """Drop the embedded proteins that `newer` holds. If it is used again, it copies them back from there."""
    for old in Embedding.readable(database):
        successor = next((new for new in newer if new.can_supply(old.encoder, old.detail)), None)
        if not successor:
            continue
        per_run = (
            run.start
            + np.flatnonzero(sequences.first_rows(successor.layer, old.layer["digests"][run.start : run.stop]) < 0)
            for run in chunks(range(old.proteins))
        )
        unique = spooled(per_run, np.int64, database)
        if len(unique) == old.proteins:
            continue
        remove_layer(database, sequences.NAME)  # every run makes it again
        if len(unique):
            _keep_rows(old, unique)
        else:
            remove_layer(database, old.layer.name)
