"""Open users' files, compressed or not, with `-` for standard input."""

import io
import lzma
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TextIO

from isal import igzip, isal_zlib
from xopen import xopen

from plmdb.errors import PlmdbError
from plmdb.options import StrPath

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

_BROKEN_ARCHIVE: Any = (EOFError, igzip.BadGzipFile, zlib.error, isal_zlib.error, lzma.LZMAError, ZstdError)


@contextmanager
def read_bytes(path: StrPath) -> Iterator[BinaryIO]:
    with xopen(sys.stdin.buffer if path == "-" else path, "rb", threads=0) as file:
        try:
            yield file
        except _BROKEN_ARCHIVE as error:
            raise PlmdbError(f"{path}: the archive is truncated or damaged ({error}); download it again") from error


@contextmanager
def read_text(path: StrPath) -> Iterator[TextIO]:
    """Text with any line ends. Bytes that are not UTF-8 come back unchanged from `to_bytes`."""
    with read_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
