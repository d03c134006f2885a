"""Write a layer so that it appears whole or not at all."""

import fcntl
import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from plmdb.db.layer import FORMAT_VERSION, StrPath, file_digest, fingerprint, manifest_path, read_manifest
from plmdb.errors import PlmdbError


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Draft:
    """A layer under construction. Arrays grow along their first axis."""

    def __init__(self, database: Path, name: str, folder: Path, stack: ExitStack) -> None:
        self.database, self.name, self.folder = database, name, folder
        self._stack = stack
        self._files: dict[str, BinaryIO] = {}
        self._types: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self.rows: dict[str, int] = {}

    @property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, (_, shape) in self._types.items()}

    def declare(self, name: str, dtype: DTypeLike, row_shape: tuple[int, ...] = (), rows: int = 0) -> None:
        """Start an array after the `rows` rows that its file holds already."""
        self._types[name], self.rows[name] = (np.dtype(dtype), row_shape), rows
        self._files[name] = self._stack.enter_context((self.folder / name).open("ab"))
        self._files[name].truncate(rows * math.prod(row_shape) * np.dtype(dtype).itemsize)

    def append(self, name: str, array: NDArray[Any]) -> None:
        if name not in self._files:
            self.declare(name, array.dtype, array.shape[1:])
        self._files[name].write(np.ascontiguousarray(array, self._types[name][0]).reshape(-1).view(np.uint8).data)
        self.rows[name] += len(array)

    def adopt(self, name: str) -> None:
        """List a file that something else wrote into the folder."""
        self.declare(name, np.uint8, rows=(self.folder / name).stat().st_size)

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        self._files[name].flush()
        dtype, row_shape = self._types[name]
        width = math.prod(row_shape)
        flat = np.fromfile(self.folder / name, dtype, (stop - start) * width, offset=start * width * dtype.itemsize)
        return flat.reshape(stop - start, *row_shape)

    def sync(self) -> None:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())

    def checkpoint(self, identity: str) -> None:
        """Record how far the arrays have come, for `resume`."""
        self.sync()
        arrays = {name: [dtype.str, shape, self.rows[name]] for name, (dtype, shape) in self._types.items()}
        (self.folder / "checkpoint.new").write_text(json.dumps({identity: arrays}))
        (self.folder / "checkpoint.new").replace(self.folder / "checkpoint")

    def resume(self, identity: str) -> bool:
        """Take up the last checkpoint if it was for the same work, or else start empty."""
        try:
            arrays = json.loads((self.folder / "checkpoint").read_bytes())[identity]
        except (FileNotFoundError, ValueError, KeyError):
            for file in self.folder.iterdir():
                file.unlink()
            return False
        for name, (dtype, row_shape, rows) in arrays.items():
            self.declare(name, dtype, tuple(row_shape), rows)
        return True

    def checksum(self, name: str) -> str:
        self._files[name].flush()
        return file_digest(self.folder / name)

    def commit(self, identity: str, **facts: Any) -> None:
        """Publish the layer with the fingerprint `identity`, in place of any earlier one."""
        self.sync()
        files = {
            name: {"dtype": dtype.str, "shape": [self.rows[name], *row_shape], "xxh128": self.checksum(name)}
            for name, (dtype, row_shape) in self._types.items()
        }
        final = self.database / f"{self.name}.{secrets.token_hex(8)}"
        manifest = {"format": "plmdb", "version": FORMAT_VERSION, "fingerprint": identity, **facts}
        manifest |= {"folder": final.name, "files": files}
        (self.folder / "manifest").write_text(json.dumps(manifest | {"xxh128": fingerprint(manifest)}, indent=1) + "\n")
        sync(self.folder / "manifest")
        sync(self.folder)
        (self.folder / "checkpoint").unlink(missing_ok=True)
        self.folder.rename(final)
        (final / "manifest").replace(manifest_path(self.database, self.name))
        sync(self.database)
        _remove_folders(self.database, self.name, but=final)


def _remove_folders(database: Path, name: str, but: Path | None = None) -> None:
    for old in database.iterdir():
        if old != but and re.fullmatch(rf"{re.escape(name)}\.[0-9a-f]{{16}}", old.name):
            shutil.rmtree(old, ignore_errors=True)  # NFS keeps files that a reader still maps


@contextmanager
def _locked(database: Path, name: str) -> Iterator[None]:
    with (database / f".{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PlmdbError(f"{database}: another plmdb is writing its {name} layer; wait for it to end") from None
        yield


@contextmanager
def draft_layer(database: StrPath, name: str, *, resumable: bool = False) -> Iterator[Draft]:
    """A draft that is thrown away unless it is committed or `resumable`."""
    database = Path(database)
    if database.is_file():
        raise PlmdbError(f"{database}: is a file, but plmdb's databases and results are folders; choose another name")
    is_new = not database.exists()
    if manifest_path(database, name).exists():
        read_manifest(database, name)  # never replace what this version cannot read
    database.mkdir(parents=True, exist_ok=True)
    folder = database / f".{name}.draft"
    with _locked(database, name):
        if not resumable:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        try:
            with ExitStack() as stack:
                yield Draft(database, name, folder, stack)
        except BaseException:
            if is_new:
                shutil.rmtree(folder, ignore_errors=True)
                (database / f".{name}.lock").unlink()
                with suppress(OSError):
                    database.rmdir()
            raise
        finally:
            if not resumable:
                shutil.rmtree(folder, ignore_errors=True)


def remove_layer(database: StrPath, name: str) -> None:
    with draft_layer(database, name):  # takes the lock, and refuses a manifest that is not ours
        manifest_path(database, name).unlink(missing_ok=True)
        _remove_folders(Path(database), name)
        Path(database, f".{name}.lock").unlink()
