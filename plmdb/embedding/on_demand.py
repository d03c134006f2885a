"""The cache of proteins that are embedded only when a search needs them."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.candidates import EmbeddedProtein, keep_candidates, kept_candidates
from plmdb.db.embeddings import Embedding, find_stored
from plmdb.db.sequences import Sequences
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.encoder import Arrays
from plmdb.parallel import Workers
from plmdb.storage import draft
from plmdb.storage.writer import check_disk, check_writable

_MOST_WAITING = 2**18  # residues that are embedded and not yet kept


class CachedProteins(NamedTuple):
    """The cache at one moment. Later searches may merge its layers, which leaves these readable."""

    layers: list[Embedding]

    def read(self, sequences: Sequences, rows: NDArray[Any]) -> list[Arrays]:
        proteins = []
        places = find_stored(self.layers, sequences.digests[rows])
        for place, length in zip(places, sequences.lengths(rows).tolist(), strict=True):
            if not place:
                raise sequences.layer.damaged("a protein that was just embedded is gone")
            proteins.append(place.embedding.protein(place.row, length))
        return proteins


@dataclass(frozen=True)
class ProteinCache:
    embedder: Embedder
    sources: list[Embedding]  # layers that hold some proteins already
    folder: Path | None  # keeps the new ones; None if they are kept for one search only

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's workers run in other folders."""
        return ProteinCache, (self.embedder, self.sources, self.folder and self.folder.absolute())

    @contextmanager
    def opened(self) -> Iterator["ProteinCache"]:
        with nullcontext(self.folder) if self.folder else tempfile.TemporaryDirectory() as folder:
            yield replace(self, folder=Path(folder))

    def _now(self, folder: Path) -> CachedProteins:
        encoder, detail = self.embedder.encoder, self.embedder.detail
        kept = [layer for layer in kept_candidates(folder, encoder, detail) if layer.can_supply(encoder, detail)]
        return CachedProteins([*kept, *self.sources])

    def holding(self, sequences: Sequences, rows: NDArray[Any], workers: Workers) -> CachedProteins:
        """Embed those of the rows that it lacks."""
        assert self.folder, "it must be opened"
        cached, rows = self._now(self.folder), np.unique(rows)
        digests, first = np.unique(sequences.digests[rows], return_index=True)
        is_missing = np.array([not place for place in find_stored(cached.layers, digests)], bool)
        new = np.sort(rows[first[is_missing]])
        if not len(new):
            return cached
        check_writable(self.folder)
        check_disk(self.folder, 2 * self.embedder.bytes_needed(int(sequences.lengths(new).sum()), len(new)))
        waiting: list[EmbeddedProtein] = []
        residues, last_kept = 0, time.monotonic()
        with closing(self.embedder.embed(sequences, new, workers)) as embedded:
            for row, arrays in zip(new, embedded, strict=True):
                waiting.append((sequences.digests[row], len(sequences[row]), arrays))
                residues += len(sequences[row])
                is_due = residues > _MOST_WAITING or time.monotonic() - last_kept > draft.CHECKPOINT_SECONDS
                if is_due or row == new[-1]:
                    keep_candidates(self.folder, self.embedder.encoder, self.embedder.detail, waiting)
                    waiting, residues, last_kept = [], 0, time.monotonic()
        return self._now(self.folder)
