"""knnProtT5's two ways of combining neighbours with MMseqs2's hits."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from plmdb.db.layer import StrPath
from plmdb.errors import PlmdbError
from plmdb.exchange.blast_tab import read_blast_tab
from plmdb.exchange.identifiers import match_ids, some_of
from plmdb.scoring.hits import Columns, Hits
from plmdb.steps.align import each_query, query_aligner
from plmdb.steps.predict import Comparer
from plmdb.steps.sides import Sides


def _read_hits(sides: Sides, path: StrPath) -> dict[int, dict[int, float]]:
    """For each query, its targets' log E-values, best first."""
    table = sorted(read_blast_tab(path), key=lambda row: row[2])
    rows = []
    for column, sequences in enumerate((sides.query.sequences, sides.target.sequences)):
        names = {row[column] for row in table}
        rows.append(match_ids(map(sequences.id, range(len(sequences))), names))  # type: ignore[arg-type]
        if unknown := names - rows[-1].keys():
            raise PlmdbError(
                f"{path}: {some_of(unknown)} cannot be found in {sequences.layer.database}; "  # type: ignore[arg-type]
                "give MMseqs2's hits for the same two files"
            )
    hits: dict[int, dict[int, float]] = defaultdict(dict)
    for query, target, evalue in table:
        hits[rows[0][query]].setdefault(rows[1][target], math.log(max(evalue, 1e-308)))
    return hits


def combined_hits(sides: Sides, path: StrPath, batches: Iterable[Hits]) -> Iterator[Hits]:
    """A hit of MMseqs2's keeps its E-value, and is aligned again for the other columns."""
    options, theirs, aligner, comparer = (sides.options, _read_hits(sides, path), query_aligner(sides), Comparer(sides))
    appending = options.combine == "append"

    def combine(query: int, neighbours: Columns) -> Columns:
        known = {
            row: value
            for row, value in theirs.get(query, {}).items()
            if not appending or math.exp(value) < options.combine_evalue
        }
        near = neighbours["target"]
        listed = dict.fromkeys([*near[sides.identical(query, near)].tolist(), *known, *near.tolist()])
        rows = np.array(list(listed)[: max(options.max_seqs, len(known)) if appending else None], np.int64)
        probe = aligner.scorer.probe(query)
        ours = aligner.scorer.verdict(probe, rows)
        log_evalues = np.array(
            [known.get(row, value) for row, value in zip(rows.tolist(), ours.log_evalues, strict=True)]
        )
        candidates = {"target": rows} | comparer.pairs(query, rows)
        return aligner.report(
            probe, candidates, ours._replace(log_evalues=log_evalues), np.arange(len(rows)) if appending else None
        )

    return each_query(sides, batches, combine)
