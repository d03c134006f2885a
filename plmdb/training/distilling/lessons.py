"""What the teacher makes of the curriculum. It is kept on disk, and students that run side by side share it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.batching import batched
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.esm import layer_norm
from plmdb.encoders.running import embed_each
from plmdb.parallel import Workers
from plmdb.storage.atomic import replacing
from plmdb.storage.digests import fingerprint
from plmdb.storage.locks import locked

LESSON_RESIDUES = 50_000


class Example(NamedTuple):
    protein: bytes
    codes: NDArray[np.int8]
    whitened: NDArray[np.float16]  # [residue, component]; a vector is their weighted mean


def lessons_of(proteins: Iterable[bytes], residues: int = LESSON_RESIDUES) -> Iterator[list[bytes]]:
    return batched(proteins, len, residues)


@dataclass(frozen=True)
class Teacher:
    embedder: Embedder
    folder: Path
    workers: Workers

    def _labels(self, proteins: Sequence[bytes]) -> NDArray[np.void]:
        heads = self.embedder.encoder.calibration.heads
        kind = np.dtype([("codes", np.int8, heads.codes.width), ("whitened", np.float16, heads.vectors.width)])

        def label(protein: bytes, states: NDArray[np.float32]) -> NDArray[np.void]:
            normed, labels = layer_norm(states), np.empty(len(protein), kind)
            labels["codes"] = heads.codes(normed)[0]
            labels["whitened"] = (normed[:, -1] - heads.vectors.centre) @ heads.vectors.projection
            return labels

        network, layers = self.embedder.load()
        return np.concatenate(list(embed_each(network, layers, proteins, sum(map(len, proteins)), label, self.workers)))

    def name_of(self, proteins: Sequence[bytes]) -> str:
        return fingerprint(self.embedder.encoder.space.name, xxhash.xxh3_128_hexdigest(b" ".join(proteins)))

    def examples(self, proteins: Sequence[bytes]) -> list[Example]:
        path = self.folder / f"lesson-{self.name_of(proteins)}.npy"
        with locked(self.folder, path.stem, wait=True):
            if not path.exists():
                with replacing(path) as scratch, scratch.open("wb") as file:
                    np.save(file, self._labels(proteins))
        parts = np.split(np.load(path), np.cumsum(list(map(len, proteins)))[:-1])
        return [
            Example(protein, part["codes"], part["whitened"]) for protein, part in zip(proteins, parts, strict=True)
        ]
