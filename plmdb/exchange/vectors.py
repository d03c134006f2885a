"""Other programs' embeddings: HDF5 as UniProt publishes it, fair-esm's extract.py files, and .npy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import PlmdbError, UsageError, require
from plmdb.exchange.streams import replacing, to_bytes, to_text, write_bytes
from plmdb.models.checkpoints import load_torch_file


class Foreign(NamedTuple):
    """`read` gives, for a name, one vector or a matrix with a row for each residue."""

    names: list[bytes]
    read: Callable[[bytes], NDArray[Any]]


def _extracted(path: Path) -> NDArray[Any]:
    saved = load_torch_file(path)
    by_layer = isinstance(saved, dict) and (saved.get("representations") or saved.get("mean_representations"))
    if not by_layer:
        raise PlmdbError(f"{path}: holds no representation; run extract.py with --include mean or per_tok")
    return by_layer[max(by_layer)].float().numpy()


@contextmanager
def open_foreign(path: Path) -> Iterator[Foreign]:
    if path.is_dir():  # extract.py names each file by the whole header, slashes included
        files = {to_bytes(str(file.relative_to(path))[:-3]).split()[0]: file for file in sorted(path.rglob("?*.pt"))}
        yield Foreign(list(files), lambda name: _extracted(files[name]))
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


def check_export_name(path: Path) -> None:
    if path.suffix not in (".npy", ".h5", ".hdf5"):
        raise UsageError(f"{path}: vectors are exported to a name that ends in .npy, .h5 or .hdf5")


def export_vectors(
    path: Path, count: int, name_of: Callable[[int], bytes], vector: Callable[[int], NDArray[np.float32]]
) -> None:
    """HDF5 has a dataset for each id. A .npy has a row for each, and the ids go in a .ids file beside it."""
    with replacing(path) as scratch:
        if path.suffix == ".npy":
            with scratch.open("wb") as matrix, write_bytes(path.with_suffix(".ids")) as names:
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, len(vector(0)))}
                np.lib.format.write_array_header_1_0(matrix, header)
                matrix.writelines(vector(row).astype("<f4").tobytes() for row in range(count))
                names.writelines(name_of(row) + b"\n" for row in range(count))
        else:
            with require("h5py", "hdf5").File(scratch, "w") as file:
                for row in range(count):
                    file[to_text(name_of(row)).replace("/", "%2F")] = vector(row)  # a slash would make a group
