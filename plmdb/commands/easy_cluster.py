from collections.abc import Sequence
from typing import Unpack

from plmdb.commands._clustering import cluster_options, easy_clustering, families
from plmdb.keywords import EasyFamilyKeywords, spelled_out
from plmdb.options import StrPath


@spelled_out
def easy_cluster(
    inputs: StrPath | Sequence[StrPath],
    prefix: StrPath,
    tmp: StrPath | None = None,
    **keywords: Unpack[EasyFamilyKeywords],
) -> None:
    """As `cluster`, from FASTA files to PREFIX_cluster.tsv, PREFIX_rep_seq.fasta and PREFIX_all_seqs.fasta."""
    options = cluster_options(keywords)
    easy_clustering(
        lambda database, folder, workers: families(database, options, folder, workers), inputs, prefix, tmp, keywords
    )
