"""Other programs' embeddings: HDF5 as UniProt publishes it, and fair-esm's extract.py files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.encoders.checkpoints import load_torch_file
from plmdb.encoders.files import Model
from plmdb.encoders.registry import depth_of
from plmdb.errors import PlmdbError, require
from plmdb.readers.text import to_bytes

FAIR_ESM_RESIDUES = 1022  # where extract.py cuts a protein, unless it is told otherwise


class Foreign(NamedTuple):
    """`read` gives, for a name, one vector or a matrix with a row for each residue."""

    names: list[bytes]
    read: Callable[[bytes], NDArray[Any]]
    is_from_fair_esm: bool = False

    def is_cut(self, name: bytes, length: int) -> bool:
        """Whether it may cover only the protein's start. A mean does not tell how many residues went into it."""
        if length <= FAIR_ESM_RESIDUES:
            return False
        states = self.read(name)
        if states.ndim == 2:
            return len(states) < length if self.is_from_fair_esm else len(states) == FAIR_ESM_RESIDUES
        return self.is_from_fair_esm


def _extracted(path: Path, last_layer: int) -> NDArray[Any]:
    saved = load_torch_file(path)
    by_layer = isinstance(saved, dict) and (saved.get("representations") or saved.get("mean_representations"))
    if not by_layer:
        raise PlmdbError(f"{path}: holds no representation; run extract.py with --include mean or per_tok")
    if max(by_layer) != last_layer:
        raise PlmdbError(
            f"{path}: ends at layer {max(by_layer)}, but queries get the model's last, {last_layer}; "
            f"run extract.py with --repr_layers {last_layer}, or give the --model that made it"
        )
    return by_layer[last_layer].float().numpy()


@contextmanager
def open_foreign(path: Path, model: Model) -> Iterator[Foreign]:
    if path.is_dir():  # extract.py names each file by the whole header, slashes included
        files = {to_bytes(str(file.relative_to(path))[:-3]).split()[0]: file for file in sorted(path.rglob("?*.pt"))}
        last_layer = depth_of(model)
        yield Foreign(list(files), lambda name: _extracted(files[name], last_layer), is_from_fair_esm=True)
        return
    h5py = require("h5py", "hdf5")
    if not h5py.is_hdf5(path):
        path.stat()
        raise PlmdbError(f"{path}: not HDF5; give a file like UniProt's per-protein.h5, or extract.py's folder")
    with h5py.File(path, "r") as file:
        keys = {to_bytes(key.replace("%2F", "/")).split()[0]: key for key in file if key.strip()}

        def read(name: bytes) -> NDArray[Any]:
            dataset = file[keys[name]]
            if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind != "f":
                raise PlmdbError(f"{path}: {keys[name]} is not an array of floats; give one dataset for each protein")
            return np.asarray(dataset)

        yield Foreign(list(keys), read)
