from typing import Unpack

from plmdb.clustering.linear import representatives_of
from plmdb.commands._clustering import linclust_criteria
from plmdb.db.clusters import write_clusters
from plmdb.db.sequences import Sequences
from plmdb.keywords import LinclustKeywords, spelled_out
from plmdb.options import Resources, StrPath


@spelled_out
def linclust(
    database: StrPath, output: StrPath, tmp: StrPath | None = None, **keywords: Unpack[LinclustKeywords]
) -> None:
    """Cluster close sequences by their letters: by default at 30% identity over 80% of each member."""
    sequences, criteria = Sequences.open(database), linclust_criteria(keywords)
    with Resources.of(keywords).workers().working() as workers:
        write_clusters(
            output, sequences, "linclust", vars(criteria), lambda: representatives_of(sequences, criteria, workers)
        )
