from collections.abc import Sequence
from typing import Unpack

from plmdb.clustering.linear import representatives_of
from plmdb.commands._clustering import easy_clustering, linclust_criteria
from plmdb.keywords import EasyLinclustKeywords, spelled_out
from plmdb.options import StrPath


@spelled_out
def easy_linclust(
    inputs: StrPath | Sequence[StrPath],
    prefix: StrPath,
    tmp: StrPath | None = None,
    **keywords: Unpack[EasyLinclustKeywords],
) -> None:
    """As `linclust`, from FASTA files to PREFIX_cluster.tsv, PREFIX_rep_seq.fasta and PREFIX_all_seqs.fasta."""
    criteria = linclust_criteria(keywords)
    easy_clustering(
        lambda database, _, workers: representatives_of(database.sequences, criteria, workers),
        inputs,
        prefix,
        tmp,
        keywords,
    )
