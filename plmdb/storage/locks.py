"""One writer at a time for each layer."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from plmdb.errors import PlmdbError


def open_without_following(path: Path) -> BinaryIO:
    """For appending, and never through a link, which someone else's database may hold."""
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666))


@contextmanager
def locked(database: Path, name: str, wait: bool = False) -> Iterator[None]:
    path = database / f".{name}.lock"
    while True:
        with open_without_following(path) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB * (not wait))
            except BlockingIOError:
                raise PlmdbError(f"{database}: another plmdb is writing its {name} layer; wait for it to end") from None
            if not os.fstat(lock.fileno()).st_nlink:  # its last holder removed it
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
