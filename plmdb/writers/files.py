"""Open an output, compressed or not, with `-` for standard output."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.kinds import Kind, kind_of
from plmdb.storage.atomic import replacing


def refuse_overwrite(output: StrPath, *inputs: StrPath) -> None:
    """An output may not be an input, nor one of the files inside an input database."""
    target = Path(output).resolve()
    for given in inputs:
        source = Path(given).resolve()
        inside = source in target.parents and target.is_file() and (target.parent != source or target.suffix == ".json")
        if output != "-" and (target == source or inside):
            raise PlmdbError(f"{output}: this would overwrite the input {given}; choose another output")


def refuse_other_kind(output: StrPath, kind: Kind) -> None:
    """A slip in the arguments must not cost a file. So only text, or a file of the kind to be written, is replaced."""
    if (found := kind_of(output)) not in (None, "text", kind):
        raise PlmdbError(f"{output}: holds {found}, which this would overwrite; choose another output, or delete it")


@contextmanager
def write_bytes(path: StrPath, kind: Kind = "text") -> Iterator[BinaryIO]:
    """A file that appears only once it is complete, compressed if its name says so."""
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", str(path)) or Path(path).is_fifo() or Path(path).is_char_device():
        with open(path, "ab") as device:  # the shell may have opened a file there for appending
            yield device
    else:
        refuse_other_kind(path, kind)
        with replacing(path) as scratch, xopen(scratch, "wb", threads=0) as file:
            yield file
