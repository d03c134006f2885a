"""Hidden states of the training proteins, kept on disk so that a refit does not embed again."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.encoders.esm import layer_norm
from plmdb.encoders.files import Model
from plmdb.encoders.networks import Network
from plmdb.encoders.running import embed_each
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.writers.files import write_bytes


@dataclass(frozen=True)
class StateCache:
    folder: Path
    model: Model
    network: Network
    workers: Workers

    def _path(self, proteins: Sequence[bytes], what: object) -> Path:
        return self.folder / f"{self.model.weights[:16]}-{xxhash.xxh3_64_hexdigest(b' '.join(proteins))}-{what}.npy"

    def states(self, proteins: Sequence[bytes], layers: Sequence[int], with_means: bool = False) -> list[NDArray[Any]]:
        """Each layer's layer-normed states as [residue, feature]; then, if wanted, last-layer means."""
        paths = [self._path(proteins, what) for what in [*layers, *["means"] * with_means]]
        if not all(path.exists() for path in paths):
            self._embed(proteins, layers, with_means, paths)
        return [np.load(path, mmap_mode="r") for path in paths]

    def _embed(self, proteins: Sequence[bytes], layers: Sequence[int], with_means: bool, paths: list[Path]) -> None:
        lengths = [len(protein) for protein in proteins]
        needed = sorted({*layers, *[self.network.depth] * with_means})

        def reduce(_: bytes, states: NDArray[np.float32]) -> list[NDArray[Any]]:
            normed = [layer_norm(states[:, needed.index(layer)]).astype(np.float16) for layer in layers]
            return normed + [states[:, -1].mean(axis=0, keepdims=True)] * with_means

        with ExitStack() as stack, progress("Embedding", sum(lengths), "residues") as bar:
            files = [stack.enter_context(write_bytes(path)) for path in paths]
            for i, arrays in enumerate(embed_each(self.network, needed, proteins, sum(lengths), reduce, self.workers)):
                for place, (file, array) in enumerate(zip(files, arrays, strict=True)):
                    if i == 0:
                        shape = (sum(lengths) if place < len(layers) else len(proteins), array.shape[1])
                        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(array.tobytes())
                bar.update(lengths[i])
