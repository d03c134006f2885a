from collections.abc import Iterator, Sequence
from typing import Unpack

from plmdb.commands._workflows import EasySearch, easy_workflow
from plmdb.keywords import EasyKeywords, spelled_out
from plmdb.options import StrPath
from plmdb.scoring.hits import Hits


def _hits(easy: EasySearch) -> Iterator[Hits]:
    return easy.pipeline.search(easy.queries, range(len(easy.queries)), easy.workers, easy.scores)


@spelled_out
def easy_search(
    query: StrPath | Sequence[StrPath],
    target: StrPath,
    output: StrPath,
    tmp: StrPath | None = None,
    **keywords: Unpack[EasyKeywords],
) -> None:
    """Search FASTA files or databases, and write a table. Embeddings are kept in `tmp`, if it is given."""
    easy_workflow(_hits, query, target, output, tmp, keywords)
