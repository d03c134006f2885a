"""Export each protein's vector to HDF5 or .npy."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import UsageError, require
from plmdb.readers.text import to_text
from plmdb.storage.atomic import replacing
from plmdb.writers.files import refuse_other_kind, write_bytes


def check_export_name(path: Path) -> None:
    if path.suffix not in (".npy", ".h5", ".hdf5"):
        raise UsageError(f"{path}: vectors are exported to a name that ends in .npy, .h5 or .hdf5")
    refuse_other_kind(path, "vectors")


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
