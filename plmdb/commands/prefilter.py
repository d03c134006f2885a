from typing import Unpack

from plmdb.commands._workflows import run_step
from plmdb.keywords import PrefilterKeywords, spelled_out
from plmdb.options import SearchOptions, StrPath


@spelled_out
def prefilter(query: StrPath, target: StrPath, output: StrPath, **keywords: Unpack[PrefilterKeywords]) -> None:
    """Find each query's candidates."""
    run_step("prefilter", query, target, None, output, SearchOptions.of(keywords))
