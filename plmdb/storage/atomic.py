"""Files and folders that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
def named_disk_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise PlmdbError(f"{path}: {error.strerror}; make room and run the command again") from error
        raise


def move_into_place(scratch: Path, final: Path) -> None:
    """Rename a finished file or folder, so that even after a power cut `final` is whole or as it was."""
    for path in (*scratch.rglob("*"), scratch):
        sync(path)
    scratch.replace(final)
    sync(final.parent)


@contextmanager
def replacing(path: StrPath, *, follow: bool = True, durable: bool = False) -> Iterator[Path]:
    """A scratch name for a file or folder that becomes `path` if the block ends well.

    With `follow`, it replaces what `path` links to. With `durable`, it is on the disk before it appears.
    """
    final = Path(path).resolve() if follow else Path(path).absolute()
    if not final.parent.is_dir() or final.is_dir():
        raise PlmdbError(f"{path}: {'is a folder' if final.is_dir() else 'its folder does not exist'}")
    scratch = final.with_name(f".{secrets.token_hex(4)}.{final.name}")
    try:
        with named_disk_errors(path):
            yield scratch
            (move_into_place if durable else os.replace)(scratch, final)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)
