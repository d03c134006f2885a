from typing import Unpack

from plmdb.commands._workflows import easy_workflow
from plmdb.keywords import EasyKeywords, spelled_out
from plmdb.options import StrPath


@spelled_out
def easy_search(
    query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None = None, **keywords: Unpack[EasyKeywords]
) -> None:
    """Search FASTA files or databases, and write a table. Embeddings are kept in `tmp`, if it is given."""
    with easy_workflow(query, target, output, tmp, keywords) as easy:
        easy.write(easy.pipeline.search(easy.queries, range(len(easy.queries)), easy.workers, easy.scores))
