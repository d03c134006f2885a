"""Open users' files, compressed or not, with `-` for the standard streams."""

import io
import lzma
import re
import secrets
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from isal import isal_zlib
from xopen import xopen

from plmdb.db.layer import StrPath
from plmdb.db.writer import named_disk_errors
from plmdb.errors import PlmdbError

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

_BROKEN_ARCHIVE: Any = (EOFError, zlib.error, isal_zlib.error, lzma.LZMAError, ZstdError)


@contextmanager
def read_text(path: StrPath) -> Iterator[TextIO]:
    """Text with any line ends. Bytes that are not UTF-8 come back unchanged from `to_bytes`."""
    with xopen(sys.stdin.buffer if path == "-" else path, "rb", threads=0) as raw:
        try:
            yield io.TextIOWrapper(raw, encoding="utf-8-sig", errors="surrogateescape")
        except _BROKEN_ARCHIVE as error:
            raise PlmdbError(f"{path}: the archive is truncated or damaged ({error}); download it again") from error


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def refuse_overwrite(output: StrPath, *inputs: StrPath) -> None:
    """An output may not be an input, nor one of the files inside an input database."""
    target = Path(output).resolve()
    for given in inputs:
        source = Path(given).resolve()
        inside = source in target.parents and target.is_file() and (target.parent != source or target.suffix == ".json")
        if output != "-" and (target == source or inside):
            raise PlmdbError(f"{output}: this would overwrite the input {given}; choose another output")


@contextmanager
def replacing(path: StrPath, follow: bool = True) -> Iterator[Path]:
    """A scratch name that becomes `path` if the block ends well; with `follow`, what `path` links to."""
    final = Path(path).resolve() if follow else Path(path).absolute()
    if not final.parent.is_dir() or final.is_dir():
        raise PlmdbError(f"{path}: {'is a folder' if final.is_dir() else 'its folder does not exist'}")
    scratch = final.with_name(f".{secrets.token_hex(4)}.{final.name}")
    try:
        with named_disk_errors(path):
            yield scratch
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def write_bytes(path: StrPath) -> Iterator[BinaryIO]:
    """A file that appears only once it is complete, compressed if its name says so."""
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", str(path)) or Path(path).is_fifo() or Path(path).is_char_device():
        with open(path, "ab") as device:  # the shell may have opened a file there for appending
            yield device
    else:
        with replacing(path) as scratch, xopen(scratch, "wb", threads=0) as file:
            yield file
