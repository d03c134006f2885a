"""Where plmdb keeps what can be made again, also for a user whose home is read-only."""

import logging
import os
import stat
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from plmdb.errors import PlmdbError

log = logging.getLogger(__name__)


def can_write(folder: Path) -> bool:
    """Whether files can be put there, once it is made."""
    existing = next(filter(os.path.exists, (folder.absolute(), *folder.absolute().parents)))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def ensure_temporary_folder(folders: Iterable[Path]) -> None:
    """Where the system offers no folder for temporary files, the first of these that is writable serves."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        if folder := next(filter(can_write, folders), None):
            folder.mkdir(parents=True, exist_ok=True)
            os.environ["TMPDIR"] = str(folder.absolute())  # SQLite reads it too


@cache  # to say so once
def _substitute_for(usual: Path) -> Path:
    """Kernels are run from it, so nobody else may have made it or be able to write to it."""
    folder = Path(tempfile.gettempdir(), f"plmdb-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PlmdbError(
            f"{folder}: is not yours alone, and {usual} is read-only; set PLMDB_CACHE to a folder of yours"
        )
    log.info("%s is read-only, so the cache is in %s; PLMDB_CACHE moves it", usual, folder)
    return folder


def cache_path(*names: str) -> Path:
    """Where this entry is, or can be written. A read-only cache still serves what it holds."""
    from platformdirs import user_cache_path  # --help need not load it

    usual = Path(os.environ.get("PLMDB_CACHE") or user_cache_path("plmdb"))
    entry = usual.joinpath(*names)
    return entry if os.path.exists(entry) or can_write(entry.parent) else _substitute_for(usual).joinpath(*names)
