"""Read a layer: a JSON manifest and the folder of flat files that it names. See formats/."""

import hashlib
import json
import math
import mmap
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from plmdb.errors import PlmdbError

FORMAT_VERSION = 1
StrPath = str | os.PathLike[str]
_DTYPES = {"|u1", "|i1", "<u4", "<i4", "<i8", "<f2", "<f4", "<f8", "|S16"}
_CHECKED_ON_OPENING = 2**24  # bytes; larger files wait for checkdb, so that opening stays quick
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


def fingerprint(*parts: Any) -> str:
    """A name for whatever follows from these JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: StrPath) -> str:
    """A pipe can be read only once, so it gets a digest that matches nothing."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        return secrets.token_hex(16)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def manifest_path(database: StrPath, name: str) -> Path:
    return Path(database, f"{name}.json")


@dataclass(frozen=True)
class Layer:
    """All files are mapped on opening, so a reader is not disturbed when the layer is replaced."""

    database: Path
    name: str
    manifest: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    _verified: set[str] = field(default_factory=set)

    @property
    def fingerprint(self) -> str:
        return str(self.manifest["fingerprint"])

    @property
    def folder(self) -> Path:
        return self.database / str(self.manifest["folder"])

    def damaged(self, problem: str) -> PlmdbError:
        return PlmdbError(f"{manifest_path(self.database, self.name)}: {problem}; copy it again or rebuild it")

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.arrays:
            raise self.damaged(f"it lists no file {name}")
        return self.arrays[name]

    def touch(self) -> None:
        """Bring every page into memory."""
        for array in self.arrays.values():
            array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()

    def verify(self, largest: float = math.inf) -> "Layer":
        for name, array in self.arrays.items():
            if array.nbytes <= largest:
                self.verified(name)
        return self

    def verified(self, name: str) -> NDArray[Any]:
        """The array, once its checksum has been found right."""
        if name not in self._verified:
            if (
                xxhash.xxh3_128_hexdigest(self[name].reshape(-1).view(np.uint8).data)
                != self.manifest["files"][name]["xxh128"]
            ):
                raise self.damaged(f"{self.folder / name} is damaged")
            self._verified.add(name)
        return self[name]


def read_manifest(database: StrPath, name: str) -> dict[str, Any]:
    path = manifest_path(database, name)
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if manifest["format"] != "plmdb":
            raise ValueError
        if manifest["version"] > FORMAT_VERSION:
            raise PlmdbError(
                f"{path}: format version {manifest['version']} is newer than this plmdb reads "
                f"({FORMAT_VERSION}); upgrade plmdb"
            )
        intact = manifest.pop("xxh128") == fingerprint(manifest)
        if not intact or not all(map(_PLAIN_NAME.fullmatch, [manifest["folder"], *manifest["files"]])):
            raise ValueError
    except (ValueError, KeyError, TypeError) as error:
        raise PlmdbError(f"{path}: not a plmdb manifest, or a damaged one; copy it again or remove it") from error
    return manifest


def _map(layer: Layer, name: str) -> NDArray[Any]:
    path, entry = layer.folder / name, layer.manifest["files"][name]
    if entry["dtype"] not in _DTYPES:
        raise layer.damaged(f"{name} has the unknown type {entry['dtype']}")
    shape = tuple(entry["shape"])
    expected, found = math.prod(shape) * np.dtype(entry["dtype"]).itemsize, path.stat().st_size
    if found != expected:
        raise layer.damaged(
            f"{path} is {'truncated' if found < expected else 'too long'} ({found} of {expected} bytes)"
        )
    return np.asarray(np.memmap(path, entry["dtype"], "r", shape=shape)) if found else np.zeros(shape, entry["dtype"])


def open_layer(database: StrPath, name: str) -> Layer:
    layer = Layer(Path(database), name, read_manifest(database, name), {})
    try:
        layer.arrays.update({file: _map(layer, file) for file in layer.manifest["files"]})
    except FileNotFoundError as error:
        if read_manifest(database, name) != layer.manifest:  # replaced while it was being opened
            return open_layer(database, name)
        raise layer.damaged(f"{error.filename} is missing") from error
    return layer.verify(_CHECKED_ON_OPENING)


def layer_names(database: StrPath, prefix: str) -> list[str]:
    return sorted(path.stem for path in Path(database).glob(f"{prefix}*.json"))


def own_layers(database: StrPath) -> list[str]:
    """The layers in a folder, without the JSON files of others."""
    names = [
        name
        for name in layer_names(database, "")
        if re.fullmatch(r"sequences|embedding-[\w-]+|domains|exported|result", name)
    ]
    if not names:
        raise PlmdbError(f"{database}: not a plmdb database or result")
    return sorted(names, key=lambda name: name != "sequences")


def intact_layer(database: StrPath, name: str) -> Layer | None:
    """The layer, if it is there and all its checksums are right."""
    try:
        return open_layer(database, name).verify()
    except (PlmdbError, FileNotFoundError):
        return None


def is_current(database: StrPath, name: str, wanted: str) -> bool:
    """Whether a whole layer with this fingerprint is there already."""
    if not manifest_path(database, name).exists() or read_manifest(database, name)["fingerprint"] != wanted:
        return False
    return intact_layer(database, name) is not None
