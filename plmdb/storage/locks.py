"""One writer at a time for each layer.

A lock's file stays for as long as its folder: on NFS, unlinking it fails the other machines that have it open.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from plmdb.errors import PlmdbError

log = logging.getLogger(__name__)


class BusyError(PlmdbError):
    """Another process holds the lock."""


def open_without_following(path: Path) -> BinaryIO:
    """For appending, and never through a link, which someone else's database may hold."""
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666))


def lock_path(database: Path, name: str) -> Path:
    return database / f".{name}.lock"


@contextmanager
def locked(database: Path, name: str, wait: bool = False, shared: bool = False) -> Iterator[None]:
    kind, is_new = fcntl.LOCK_SH if shared else fcntl.LOCK_EX, not os.path.lexists(path := lock_path(database, name))
    with open_without_following(path) as lock:
        if is_new:
            with suppress(OSError):  # whoever may write to the folder will need it
                os.fchmod(lock.fileno(), database.stat().st_mode & 0o666)
        try:
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise BusyError(f"{database}: another plmdb is writing its {name} layer; wait for it to end") from None
            log.info("%s: waiting for another plmdb, which is working on it", database)
            fcntl.flock(lock, kind)
        if not os.fstat(lock.fileno()).st_nlink:
            raise PlmdbError(f"{database}: was deleted just now; run the command again")
        yield


def holds_only_locks(folder: Path) -> bool:
    files = list(folder.iterdir()) if folder.is_dir() else []
    return bool(files) and all(file.match(".*.lock") and not file.lstat().st_size for file in files)


def remove_with_locks(folder: Path) -> None:
    """Delete a folder that holds nothing else."""
    for lock in folder.glob(".*.lock"):
        lock.unlink()
    if not folder.is_symlink():
        folder.rmdir()
