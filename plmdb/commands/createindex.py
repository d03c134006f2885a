from typing import Unpack

from plmdb.embedding.plan import Holdings, stored_embedding
from plmdb.keywords import IndexKeywords, spelled_out
from plmdb.options import EmbeddingOptions, Resources, StrPath
from plmdb.searching.indexing import write_index


@spelled_out
def createindex(database: StrPath, tmp: StrPath | None = None, **keywords: Unpack[IndexKeywords]) -> None:
    """Index an embedding. Searches then use the index, unless they are given `probes=0`."""
    holdings = Holdings.open(database)
    embedding = stored_embedding(holdings, EmbeddingOptions.of(keywords))
    with Resources.of(keywords).workers().working() as workers:
        write_index(holdings.sequences, embedding, workers)
