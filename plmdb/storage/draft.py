"""A layer under construction: arrays that grow, and checkpoints from which a later run continues."""

import json
import logging
import math
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from plmdb.storage import checked
from plmdb.storage.atomic import replacing
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import BLOCK_SUMS, DTYPES, PLAIN_NAME
from plmdb.storage.locks import open_without_following

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 5
CHECKED_WHOLE = 2**24  # bytes; a larger file also gets a checksum for each block


class _Array:
    def __init__(self, path: Path, dtype: DTypeLike, row_shape: tuple[int, ...], rows: int, stack: ExitStack) -> None:
        self.path, self.dtype, self.row_shape, self.rows = path, np.dtype(dtype), row_shape, rows
        self.row_bytes = math.prod(row_shape) * self.dtype.itemsize
        self.file = stack.enter_context(open_without_following(path))
        self.file.truncate(min(rows * self.row_bytes, path.stat().st_size))
        self.sums_path = path.with_name(path.name + BLOCK_SUMS)
        self.forget_checksums()

    def forget_checksums(self) -> None:
        self._hash, self._blocks, self._tail = xxhash.xxh3_128(), 0, b""
        self.sums_path.unlink(missing_ok=True)

    def checksum(self) -> str:
        """Reads only what was written since the last call."""
        self.file.flush()
        with self.path.open("rb") as file, open_without_following(self.sums_path) as sums:
            file.seek(self._blocks * checked.BLOCK)
            while len(block := file.read(checked.BLOCK)) == checked.BLOCK:
                self._hash.update(block)
                sums.write(xxhash.xxh3_64_digest(block)[::-1])
                self._blocks += 1
        self._tail, whole = block, self._hash.copy()
        whole.update(block)
        return whole.hexdigest()

    def finish_sums(self) -> bool:
        """After `checksum`. Whether the file is large enough to keep its blocks' checksums."""
        if self.rows * self.row_bytes <= CHECKED_WHOLE or self.path.name.endswith(BLOCK_SUMS):
            self.sums_path.unlink()
            return False
        with open_without_following(self.sums_path) as sums:
            if self._tail:
                sums.write(xxhash.xxh3_64_digest(self._tail)[::-1])
        return True

    def entry(self) -> dict[str, Any]:
        """As the manifest lists it. The file is on the disk after this."""
        checksum = self.checksum()
        os.fsync(self.file.fileno())
        return {"dtype": self.dtype.str, "shape": [self.rows, *self.row_shape], "xxh128": checksum}


class Draft:
    """Arrays grow along their first axis."""

    def __init__(self, database: Path, name: str, folder: Path, stack: ExitStack) -> None:
        self.database, self.name, self.folder = database, name, folder
        self.state: dict[str, Any] = {}  # of the last checkpoint
        self._stack, self._identity, self._saved = stack, "", time.monotonic()
        self._arrays: dict[str, _Array] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def names(self) -> list[str]:
        return list(self._arrays)

    def rows(self, name: str) -> int:
        return self._arrays[name].rows if name in self else 0

    def row_shape(self, name: str) -> tuple[int, ...]:
        return self._arrays[name].row_shape

    def declare(self, name: str, dtype: DTypeLike, row_shape: tuple[int, ...] = (), rows: int = 0) -> None:
        """Start an array after the `rows` rows that its file holds already."""
        self._arrays[name] = _Array(self.folder / name, dtype, row_shape, rows, self._stack)

    def append(self, name: str, array: NDArray[Any]) -> None:
        if name not in self:
            self.declare(name, array.dtype, array.shape[1:])
        stored = self._arrays[name]
        stored.file.write(np.ascontiguousarray(array, stored.dtype).reshape(-1).view(np.uint8).data)
        stored.rows += len(array)

    def append_ends(self, offsets: str, divided: str, sizes: Any) -> None:
        """Extend the array `offsets` for items of these sizes, before they are appended to the array `divided`."""
        if offsets not in self:
            self.append(offsets, np.zeros(1, np.int64))
        self.append(offsets, np.cumsum(sizes) + self.rows(divided))

    def adopt(self, name: str, dtype: DTypeLike = np.uint8) -> None:
        """List a file that something else wrote into the folder."""
        self.declare(name, dtype, rows=(self.folder / name).stat().st_size // np.dtype(dtype).itemsize)

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        stored = self._arrays[name]
        stored.file.flush()
        flat = np.fromfile(
            stored.path, stored.dtype, (stop - start) * math.prod(stored.row_shape), offset=start * stored.row_bytes
        )
        return flat.reshape(stop - start, *stored.row_shape)

    def mapped(self, name: str) -> NDArray[Any]:
        """What has been appended, to be changed in place."""
        stored = self._arrays[name]
        stored.file.flush()
        stored.forget_checksums()
        shape = stored.rows, *stored.row_shape
        return (
            np.asarray(np.memmap(stored.path, stored.dtype, "r+", shape=shape))
            if stored.rows
            else np.zeros(shape, stored.dtype)
        )

    def checksum(self, name: str) -> str:
        return self._arrays[name].checksum()

    def reached(self, **state: Any) -> None:
        """Say how far the arrays have come, in JSON values. Every few seconds that is saved for `resume`."""
        if self._identity and time.monotonic() - self._saved >= CHECKPOINT_SECONDS:
            saved = [self._identity, {name: stored.entry() for name, stored in self._arrays.items()}, state]
            with replacing(self.folder / "checkpoint", follow=False, durable=True) as scratch:
                scratch.write_text(json.dumps([fingerprint(*saved), *saved]))
            self._saved = time.monotonic()

    @property
    def has_checkpoint(self) -> bool:
        return (self.folder / "checkpoint").exists()

    def _take_up_checkpoint(self) -> dict[str, Any]:
        checksum, identity, files, state = json.loads((self.folder / "checkpoint").read_bytes())
        if checksum != fingerprint(identity, files, state):
            raise ValueError
        if identity != self._identity:
            return {}
        for name, entry in files.items():
            if not PLAIN_NAME.fullmatch(name) or entry["dtype"] not in DTYPES:
                raise ValueError
            self.declare(name, entry["dtype"], tuple(entry["shape"][1:]), entry["shape"][0])
            if self.checksum(name) != entry["xxh128"]:
                raise ValueError
        return dict(state)

    def resume(self, identity: str) -> None:
        """Take up the last checkpoint if it was for the same work, or else start empty."""
        self._identity = identity
        try:
            self.state = self._take_up_checkpoint() if self.has_checkpoint else {}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            log.warning("%s: the unfinished %s layer is damaged, so it is started again", self.database, self.name)
        if not self.state:
            self._arrays.clear()
        for file in self.folder.iterdir():
            if not (self.state and file.name.removesuffix(BLOCK_SUMS) in ("checkpoint", *self._arrays)):
                file.unlink()

    def finish(self) -> dict[str, Any]:
        """The manifest's `files`."""
        files, waiting = {}, list(self._arrays)
        for name in waiting:
            files[name] = self._arrays[name].entry()
            if self._arrays[name].finish_sums():
                self.adopt(name + BLOCK_SUMS, np.uint64)
                waiting.append(name + BLOCK_SUMS)
        return files
