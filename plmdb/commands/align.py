from typing import Unpack

from plmdb.commands._workflows import run_step
from plmdb.keywords import AlignKeywords, spelled_out
from plmdb.options import SearchOptions, StrPath


@spelled_out
def align(query: StrPath, target: StrPath, result: StrPath, output: StrPath, **keywords: Unpack[AlignKeywords]) -> None:
    """Align each pair in `result`, and keep the significant ones."""
    run_step("align", query, target, result, output, SearchOptions.of(keywords))
