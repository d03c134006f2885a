"""knnProtT5's two ways of combining neighbours with MMseqs2's hits."""

from dataclasses import dataclass

import numpy as np

from plmdb.options import WorkflowOptions
from plmdb.papers.mmseqs_hits import MmseqsHits
from plmdb.scoring.hits import Columns
from plmdb.searching.align import QueryAligner
from plmdb.searching.predict import Comparer
from plmdb.searching.query import Query
from plmdb.searching.target import Target


@dataclass(frozen=True)
class Combiner:
    """A hit of MMseqs2's keeps its E-value, and is aligned again for the other columns."""

    mmseqs_hits: MmseqsHits
    comparer: Comparer
    aligner: QueryAligner
    options: WorkflowOptions
    max_seqs: int

    def candidates(self, query: Query, target: Target, neighbours: Columns) -> Columns:
        known, near, most = self.mmseqs_hits.of(query.row), neighbours["target"], None
        if self.options.combine == "append":
            known = {row: evalue for row, evalue in known.items() if evalue < self.options.combine_evalue}
            most = max(self.max_seqs, len(known))
        listed = dict.fromkeys([*near[target.are_copies(query, near)].tolist(), *known, *near.tolist()])
        rows = np.array(list(listed)[:most], np.int64)
        evalues = np.array([known.get(row, np.nan) for row in rows.tolist()], np.float64)
        return {"target": rows, "evalue": evalues} | self.comparer.pairs(query, rows)

    def align(self, query: Query, target: Target, candidates: Columns) -> Columns:
        known, verdict = candidates["evalue"], self.aligner.scorer.verdict(query, target, candidates["target"])
        log_evalues = np.where(np.isnan(known), verdict.log_evalues, np.log(known.clip(1e-308)))
        order = np.arange(len(known)) if self.options.combine == "append" else None
        return self.aligner.report(query, target, candidates, verdict, log_evalues, order)
