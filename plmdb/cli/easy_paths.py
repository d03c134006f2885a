"""Tell apart the paths of `QUERY... TARGET OUT [TMP]` and of `FASTA... PREFIX [TMP]`."""

import os
import re
import stat
from pathlib import Path
from typing import Any

from plmdb.errors import UsageError
from plmdb.readers.kinds import kind_of
from plmdb.readers.structures import structure_files

_FASTA_NAME = re.compile(r"\.(fa|faa|fas|fasta|pep)(\.\w+)?$", re.IGNORECASE)


def _is_a_target(path: str, format_mode: str | None) -> bool:
    """Rather than an output. A misspelt one shows by its name, and is then reported as missing."""
    if Path(path).is_fifo():  # the shell's <(...) can only be read
        return not os.lstat(path).st_mode & stat.S_IWUSR
    if os.path.isdir(path):
        return bool(structure_files(path))
    if not os.path.exists(path):
        return bool(_FASTA_NAME.search(path)) and format_mode != "fasta"
    kind = kind_of(path)
    if kind == "FASTA sequences" and format_mode == "fasta":
        raise UsageError(
            f"{path} could be the target or an earlier output; end the command with a TMP folder that exists"
        )
    return kind in ("FASTA sequences", "other sequences", "a structure", "an MMseqs2 sequence database")


def _ends_with_tmp(before_last: str, last: str, format_mode: str | None) -> bool:
    is_file = last == "-" or (os.path.exists(last) and not os.path.isdir(last))
    if is_file or Path(before_last, "sequences.json").is_file():
        return False
    is_folder_for_tmp = os.path.isdir(last) and format_mode != "a3m"  # which writes one
    return is_folder_for_tmp or not _is_a_target(before_last, format_mode)


def with_tmp_apart(arguments: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The parser gives the first of the paths' `names` all that it can. The last is TMP unless it follows an input."""
    *inputs, surplus = arguments[names[0]]
    moved = [surplus, *(arguments[name] for name in names[1:-1])]
    format_mode = "a3m" if names[0] == "genome" else arguments.get("format_mode")  # both write a folder
    if inputs and _ends_with_tmp(moved[-2], moved[-1], format_mode):
        return arguments | dict(zip(names, [inputs, *moved], strict=True))
    return arguments
