"""Read a layer: a JSON manifest and the folder of flat files that it names. See formats/."""

import json
import math
import mmap
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.storage import checked, rules
from plmdb.storage.checked import CheckedArray
from plmdb.storage.digests import fingerprint

FORMAT_VERSION = 2  # the newest that can be read
DTYPES = {"|u1", "|i1", "<u4", "<u8", "<i4", "<i8", "<f2", "<f4", "<f8", "|S16"}
BLOCK_SUMS = ".blocks"  # ends the name of the file that has a large file's checksums, block by block
PLAIN_NAME = re.compile(r"\w[\w.-]*")
LAYER_NAME = re.compile(
    r"(part-\d+-\d+-)?(sequences|(embedding|candidates|index|segments|families)-[\w-]+"
    r"|domains|attributes|alignments|coordinates|exported|result)"
)
_MANIFEST = {"fingerprint": str, "folder": PLAIN_NAME}
_FILE = {"name": PLAIN_NAME, "dtype": str, "shape": [int], "xxh128": str}
Shape = tuple[int | None, ...]


def manifest_path(database: StrPath, name: str) -> Path:
    return Path(database, f"{name}.json")


@dataclass(frozen=True)
class Layer:
    """All files are mapped on opening, so a reader is not disturbed when the layer is replaced."""

    database: Path
    name: str
    manifest: dict[str, Any]
    arrays: dict[str, NDArray[Any]]  # the large ones are a `CheckedArray`
    folder: Path = Path()
    _rules: dict[str, rules.Rule] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker gets the layer by name."""
        return _reopen, (self.database.absolute(), self.name, self.fingerprint)

    @classmethod
    def in_memory(cls, arrays: dict[str, NDArray[Any]], **facts: Any) -> "Layer":
        return cls(Path("<memory>"), "", {"fingerprint": "", **facts}, arrays)

    @property
    def fingerprint(self) -> str:
        return str(self.manifest["fingerprint"])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def damaged(self, problem: str) -> PlmdbError:
        return PlmdbError(f"{manifest_path(self.database, self.name)}: {problem}; copy it again or rebuild it")

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.arrays:
            raise self.damaged(f"it lists no file {name}")
        return self.arrays[name]

    def fact(self, key: str, form: Any) -> Any:
        """A value of the manifest. `form` is its type, a pattern, a list of one form, or a dictionary of forms."""
        if not _has_form(self.manifest.get(key), form):
            raise self.damaged(f"its {key} is missing or malformed")
        return self.manifest[key]

    def expect(self, name: str, dtype: DTypeLike, shape: Shape = (None,), rule: rules.Rule | None = None) -> Any:
        """The array, if it has this form. A large one is held to `rule` as it is read."""
        array = self[name]
        fits = len(shape) == len(array.shape) and all(a in (None, b) for a, b in zip(shape, array.shape, strict=True))
        if array.dtype != dtype or not fits:
            raise self.damaged(f"{name} has the wrong type or shape")
        if rule and name not in self._rules:
            self._rules[name] = rule
            if isinstance(array, CheckedArray):
                array.check_again()
            elif array.nbytes and not rule(array):
                raise self.damaged(f"{name} holds impossible values")
        return array

    def expect_offsets(self, name: str, items: int | None, total: int, least: int = 0, most: int = 2**62) -> Any:
        """Offsets that divide `total` entries into parts of `least` to `most`."""
        offsets = self.expect(name, "<i8", (items if items is None else items + 1,), rules.rising(total, least, most))
        if not len(offsets) or offsets[0] or offsets[-1] != total:
            raise self.damaged(f"{name} holds impossible values")
        return offsets

    def touch(self) -> None:
        """Bring every page into memory."""
        for array in self.arrays.values():
            array[:].reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()

    def verify(self) -> "Layer":
        """Check now what would otherwise be checked when it is read."""
        for array in self.arrays.values():
            array[:]
        return self


def _has_form(value: Any, form: Any) -> bool:
    if isinstance(form, list):
        return isinstance(value, list) and all(_has_form(item, form[0]) for item in value)
    if isinstance(form, dict):
        return isinstance(value, dict) and all(
            _has_form(value.get(key), value_form) for key, value_form in form.items()
        )
    if isinstance(form, re.Pattern):
        return isinstance(value, str) and bool(form.fullmatch(value))
    return isinstance(value, form)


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
        files = [entry | {"name": name} for name, entry in manifest["files"].items()]
        if not (intact and _has_form(manifest, _MANIFEST) and _has_form(files, [_FILE])):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise PlmdbError(f"{path}: not a plmdb manifest, or a damaged one; copy it again or remove it") from error
    return manifest


def _map(layer: Layer, name: str) -> NDArray[Any]:
    path, entry = layer.folder / name, layer.manifest["files"][name]
    shape = tuple(entry["shape"])
    if entry["dtype"] not in DTYPES or len(shape) not in (1, 2) or not all(0 <= size < 2**48 for size in shape):
        raise layer.damaged(f"{name} has an unknown type or shape")
    expected, found = math.prod(shape) * np.dtype(entry["dtype"]).itemsize, path.stat().st_size
    if found != expected:
        raise layer.damaged(
            f"{path} is {'truncated' if found < expected else 'too long'} ({found} of {expected} bytes)"
        )
    return np.asarray(np.memmap(path, entry["dtype"], "r", shape=shape)) if found else np.zeros(shape, entry["dtype"])


def _checked(layer: Layer, name: str, mapped: dict[str, NDArray[Any]]) -> Any:
    """A file with checksums for its blocks is checked as it is read, and any other now."""
    values, sums = mapped[name].reshape(-1), mapped.get(name + BLOCK_SUMS)
    # The check must not hold the layer: that cycle would keep the files open.
    damage, invalid = (
        layer.damaged(f"{layer.folder / name} is damaged"),
        layer.damaged(f"{name} holds impossible values"),
    )
    data, step, file_rules = values.view(np.uint8).data, checked.BLOCK // values.itemsize, layer._rules
    if sums is None or not len(values):
        if xxhash.xxh3_128_hexdigest(data) != layer.manifest["files"][name]["xxh128"]:
            raise damage
        return mapped[name]
    if sums.shape != (-(-len(values) // step),):
        raise damage

    def check(block: int) -> None:
        if xxhash.xxh3_64_intdigest(data[block * checked.BLOCK : (block + 1) * checked.BLOCK]) != sums.item(block):
            raise damage
        if name in file_rules and not file_rules[name](values[max(block * step - 1, 0) : (block + 1) * step]):
            raise invalid

    return CheckedArray(mapped[name], check)


def open_layer(database: StrPath, name: str) -> Layer:
    manifest = read_manifest(database, name)
    folder = Path(database, manifest["folder"])
    if not folder.exists():  # the manifest may be a link into another database
        folder = manifest_path(database, name).resolve().with_name(manifest["folder"])
    layer = Layer(Path(database), name, manifest, {}, folder)
    try:
        mapped = {file: _map(layer, file) for file in manifest["files"]}
    except FileNotFoundError as error:
        if read_manifest(database, name) != manifest:  # replaced while it was being opened
            return open_layer(database, name)
        raise layer.damaged(f"{error.filename} is missing") from error
    layer.arrays.update({file: _checked(layer, file, mapped) for file in mapped})
    return layer


def _reopen(database: Path, name: str, wanted: str) -> Layer:
    if not manifest_path(database, name).exists():
        raise PlmdbError(f"{database}: a worker cannot find it; every machine must see it under this path")
    if (layer := open_layer(database, name)).fingerprint != wanted:
        raise PlmdbError(f"{database}: its {name} layer changed while the cluster was working; run the command again")
    return layer


def layer_names(database: StrPath, prefix: str) -> list[str]:
    return sorted(path.stem for path in Path(database).glob(f"{prefix}*.json"))


def own_layers(database: StrPath, may_be_empty: bool = False) -> list[str]:
    """The layers in a folder, without the JSON files of others."""
    names = [name for name in layer_names(database, "") if LAYER_NAME.fullmatch(name)]
    if not (names or may_be_empty):
        raise PlmdbError(f"{database}: not a plmdb database or result")
    return sorted(names, key=lambda name: name != "sequences")


def intact_layer(database: StrPath, name: str) -> Layer | None:
    """The layer, if it is there and all its checksums are right. This reads all of it."""
    try:
        return open_layer(database, name).verify()
    except (PlmdbError, FileNotFoundError):
        return None


def has_fingerprint(database: StrPath, name: str, wanted: str) -> bool:
    return manifest_path(database, name).exists() and read_manifest(database, name)["fingerprint"] == wanted


def is_current(database: StrPath, name: str, wanted: str) -> bool:
    """Whether a whole layer with this fingerprint is there already. If it is damaged, the rerun repairs it."""
    return has_fingerprint(database, name, wanted) and intact_layer(database, name) is not None
