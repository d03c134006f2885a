from typing import Unpack

from plmdb.commands._workflows import run_step
from plmdb.keywords import SearchKeywords, spelled_out
from plmdb.options import SearchOptions, StrPath


@spelled_out
def search(
    query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None = None, **keywords: Unpack[SearchKeywords]
) -> None:
    """Prefilter, predict and align. The steps stream into each other, so `tmp` is not used."""
    run_step("search", query, target, None, output, SearchOptions.of(keywords))
