"""Files and folders that appear whole or not at all."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from plmdb.errors import PlmdbError
from plmdb.options import StrPath


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def named_disk_errors(path: StrPath, remedy: str = "and run the command again") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise PlmdbError(f"{path}: {error.strerror}; make room {remedy}") from error
        raise


def move_into_place(scratch: Path, final: Path) -> None:
    """Rename a finished file or folder, so that even after a power cut `final` is whole or as it was."""
    for path in (*scratch.rglob("*"), scratch):
        sync(path)
    scratch.replace(final)
    sync(final.parent)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    try:
        os.chown(new, -1, status.st_gid)
    except OSError:  # what the old group might do, another group must not gain
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # some file systems have no permissions
        new.chmod(mode)


@contextmanager
def replacing(path: StrPath, *, follow: bool = True, durable: bool = False) -> Iterator[Path]:
    """A scratch name for a file or folder that becomes `path` if the block ends well, with the old file's permissions.

    With `follow`, it replaces what `path` links to. With `durable`, it is on the disk before it appears.
    """
    final = Path(path).resolve() if follow else Path(path).absolute()
    if not final.parent.is_dir() or final.is_dir():
        raise PlmdbError(f"{path}: {'is a folder' if final.is_dir() else 'its folder does not exist'}")
    if not os.access(final.parent, os.W_OK):
        raise PlmdbError(f"{path}: its folder is read-only; choose another place")
    scratch = final.with_name(f".{secrets.token_hex(4)}.{final.name}")
    try:
        with named_disk_errors(path):
            if final.is_file():
                scratch.touch(0o600)
            yield scratch
            if final.is_file():
                _copy_permissions(final, scratch)
            (move_into_place if durable else os.replace)(scratch, final)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)
