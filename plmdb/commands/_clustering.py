"""What the clustering commands share."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plmdb.clustering.families import around_hubs
from plmdb.clustering.joining import NEAR_COPIES, Rows
from plmdb.clustering.linear import representatives_of
from plmdb.commands._work_folder import WorkFolder, work_folder
from plmdb.db.clusters import cluster_hits
from plmdb.embedding.plan import Holdings, stored_embedding
from plmdb.options import FAMILY_COVERAGE, AlignOptions, Resources, SearchOptions, StrPath, path_list
from plmdb.parallel import Workers
from plmdb.searching.preparing import plan_search, prepare_search
from plmdb.writers.clusters import cluster_files
from plmdb.writers.table import Layout

_FAMILY_CHANCE = 2e-8  # of a pair. Weaker hits often share only a fold


def _given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def linclust_criteria(keywords: Mapping[str, Any]) -> AlignOptions:
    return AlignOptions.of(vars(NEAR_COPIES) | _given(keywords))


def cluster_options(keywords: Mapping[str, Any]) -> SearchOptions:
    """A hit must cover most of both proteins, so that a shared domain joins none."""
    return SearchOptions.of({"coverage": FAMILY_COVERAGE} | _given(keywords))


def families(database: Holdings, options: SearchOptions, folder: WorkFolder, workers: Workers) -> Rows:
    """Each protein's representative. Near copies are joined by their letters, and only one of them is searched."""
    sequences, least_identity = database.sequences, max(options.align.min_seq_id, NEAR_COPIES.min_seq_id)
    criteria = replace(
        options.align, min_seq_id=least_identity, coverage=max(options.align.coverage, NEAR_COPIES.coverage)
    )
    near = representatives_of(sequences, criteria, workers)
    rows = np.flatnonzero(near == np.arange(len(near)))
    with tempfile.TemporaryDirectory() as scratch:
        with (fasta := Path(scratch, "representatives.fasta")).open("wb") as file:
            file.writelines(b">%d\n%s\n" % (row, sequences[row]) for row in rows.tolist())
        searched = folder.open([str(fasta)])
    if database.current and not (database.is_scratch or options.embedding.model or options.align.scoring == "profile"):
        encoder = stored_embedding(database, options.embedding).encoder
        embedding = replace(options.embedding, model=encoder.model.source, representation=encoder.representation)
        options = replace(options, embedding=embedding)
    if options.align.evalue is None:
        options = replace(options, align=replace(options.align, evalue=_FAMILY_CHANCE * len(rows)))
    plan = plan_search(searched, searched, options, "search")
    queries, pipeline = prepare_search(plan, options, workers, others=[database.path, *folder.databases()])
    hubs = around_hubs(len(rows), pipeline.search(queries, range(len(rows)), workers, scores=set()))
    return rows[hubs[rows.searchsorted(near)]]


def easy_clustering(
    find: Callable[[Holdings, WorkFolder, Workers], Rows],
    inputs: StrPath | Sequence[StrPath],
    prefix: StrPath,
    tmp: StrPath | None,
    keywords: Mapping[str, Any],
) -> None:
    paths = path_list(inputs)
    with (
        Resources.of(keywords).workers().working() as workers,
        cluster_files(prefix, paths, Layout.of(None, None, keywords.get("dialect")).mmseqs) as write,
        work_folder(tmp, keywords) as folder,
    ):
        database = folder.open(paths)
        write(database.sequences, cluster_hits(find(database, folder, workers)))
