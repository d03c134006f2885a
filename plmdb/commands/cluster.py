from typing import Unpack

from plmdb.commands._clustering import cluster_options, families
from plmdb.commands._work_folder import work_folder
from plmdb.db.clusters import write_clusters
from plmdb.embedding.plan import Holdings
from plmdb.keywords import FamilyKeywords, spelled_out
from plmdb.options import StrPath


@spelled_out
def cluster(database: StrPath, output: StrPath, tmp: StrPath | None = None, **keywords: Unpack[FamilyKeywords]) -> None:
    """Group proteins into remote families. What the database lacks is embedded in `tmp`, and kept if that is given."""
    holdings, options = Holdings.open(database), cluster_options(keywords)
    inputs = options.that_decide_the_hits(), [embedding.layer.fingerprint for embedding in holdings.current]
    with options.resources.workers().working() as workers, work_folder(tmp, keywords) as folder:
        write_clusters(
            output, holdings.sequences, "cluster", inputs, lambda: families(holdings, options, folder, workers)
        )
