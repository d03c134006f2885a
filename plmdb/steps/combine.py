"""knnProtT5's two ways of combining neighbours with MMseqs2's hits."""

import threading
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from plmdb.db.layer import StrPath
from plmdb.errors import PlmdbError
from plmdb.exchange.blast_tab import read_blast_tab
from plmdb.exchange.identifiers import match_table
from plmdb.scoring.hits import Columns, Hits
from plmdb.scratch import scratch_table
from plmdb.steps.align import aligning, each_query, query_aligner, scoring_name
from plmdb.steps.candidates import Work
from plmdb.steps.predict import Comparer
from plmdb.steps.sides import Sides


def _read_hits(sides: Sides, path: StrPath) -> Callable[[int], dict[int, float]]:
    """Gives each query's targets and their E-values, best first."""
    table, guard = scratch_table("hits", "query, target, evalue", read_blast_tab(path)), threading.Lock()
    for side, sequences in (("query", sides.query.sequences), ("target", sides.target.sequences)):
        if unknown := match_table(table, "hits", side, map(sequences.id, range(len(sequences)))):
            raise PlmdbError(
                f"{path}: {unknown.examples} cannot be found in {sequences.layer.database}; "
                "give MMseqs2's hits for the same two files"
            )
    table.execute("CREATE INDEX by_query ON hits (query_row)")

    def hits_of(query: int) -> dict[int, float]:
        with guard:
            return dict(
                table.execute(
                    "SELECT target_row, min(evalue) AS best FROM hits WHERE query_row = ? "
                    "GROUP BY target_row ORDER BY best, min(rowid)",
                    [query],
                )
            )

    return hits_of


def combined_hits(sides: Sides, path: StrPath, batches: Iterable[Hits]) -> Iterator[Hits]:
    """A hit of MMseqs2's keeps its E-value, and is aligned again for the other columns."""
    options, theirs, scoring, comparer = sides.options, _read_hits(sides, path), scoring_name(sides), Comparer(sides)
    appending = options.combine == "append"

    def joined(query: int, neighbours: Columns) -> Columns:
        known = {
            row: evalue for row, evalue in theirs(query).items() if not appending or evalue < options.combine_evalue
        }
        near = neighbours["target"]
        listed = dict.fromkeys([*near[sides.identical(query, near)].tolist(), *known, *near.tolist()])
        rows = np.array(list(listed)[: max(options.max_seqs, len(known)) if appending else None], np.int64)
        evalues = np.array([known.get(row, np.nan) for row in rows.tolist()], np.float64)
        return {"target": rows, "evalue": evalues} | comparer.pairs(query, rows)

    def worker(own: Sides) -> Work:
        aligner = query_aligner(own, scoring)

        def align(query: int, candidates: Columns) -> Columns:
            probe, known = aligner.scorer.probe(query), candidates["evalue"]
            ours = aligner.scorer.verdict(probe, candidates["target"])
            log_evalues = np.where(np.isnan(known), ours.log_evalues, np.log(known.clip(1e-308)))
            order = np.arange(len(known)) if appending else None
            return aligner.report(probe, candidates, ours._replace(log_evalues=log_evalues), order)

        return align

    return aligning(sides, each_query(sides, batches, joined), worker)
