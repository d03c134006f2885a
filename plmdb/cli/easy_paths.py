"""Tell apart the paths of `QUERY... TARGET OUT [TMP]`."""

import os
from pathlib import Path
from typing import Any

from plmdb.errors import UsageError
from plmdb.readers.kinds import kind_of


def _ends_with_tmp(before_last: str, last: str, format_mode: str | None) -> bool:
    if last == "-" or (os.path.exists(last) and not os.path.isdir(last)):
        return False
    if Path(before_last, "sequences.json").is_file():
        return False
    kind = kind_of(before_last)
    if kind not in ("FASTA sequences", "an MMseqs2 sequence database") or (
        os.path.isdir(last) and format_mode != "a3m"
    ):
        return True
    if kind == "FASTA sequences" and format_mode == "fasta":
        raise UsageError(
            f"{before_last} could be the target or an earlier output; end the command with a TMP folder that exists"
        )
    return False


def with_tmp_apart(arguments: dict[str, Any]) -> dict[str, Any]:
    """The parser gives QUERY all but the last two paths. The last is TMP unless the one before it is a target."""
    *queries, target = arguments["query"]
    output, tmp = arguments["target"], arguments["output"]
    if queries and _ends_with_tmp(output, tmp, arguments.get("format_mode")):
        return arguments | {"query": queries, "target": target, "output": output, "tmp": tmp}
    return arguments
