"""Align against a target that has no residue codes: embed only the candidates, and keep them for the next search."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db import draft
from plmdb.db.candidates import Protein, keep_candidates, kept_candidates
from plmdb.db.embeddings import Detail, Embedding, find_lenders
from plmdb.db.sequences import Sequences
from plmdb.db.writer import check_disk, check_writable
from plmdb.parallel import batched
from plmdb.scoring.domains import Domain
from plmdb.scoring.hits import Columns, Hits
from plmdb.steps.embed import embed_rows
from plmdb.steps.embedding_layer import bytes_needed, usable_donors
from plmdb.steps.sides import Side, Sides

Work = Callable[[int, Columns], Columns]  # from a query and its candidates to its hits
_HITS_AT_ONCE = 2**19  # their embedding is announced together
_MOST_WAITING = 2**18  # residues that are not yet kept


@dataclass(kw_only=True)
class _Excerpt(Side):
    """One query's candidates as a database in memory. Its E-values are those of the whole."""

    whole: Side
    rows: NDArray[Any] = field(repr=False)

    @property
    def size(self) -> tuple[int, int]:
        return self.whole.size

    def shares_clan(self, domains: list[Domain], rows: NDArray[Any]) -> NDArray[np.bool_]:
        return self.whole.shares_clan(domains, self.rows[rows])


class _Candidates:
    def __init__(self, sides: Sides) -> None:
        assert sides.coded_query
        self._sides, self._query, self._targets = sides, sides.coded_query, sides.target.sequences
        self._recipe, self._detail = self._query.embedding.recipe, Detail(sides.options.precision)
        self._donors: list[Embedding] = []

    def _open_donors(self) -> None:
        database = self._targets.layer.database
        kept = kept_candidates(database, self._recipe, self._detail.precision)
        present = [*kept, *Embedding.readable(database), *self._sides.spares]
        present += [self._query.embedding] * ("digests" in self._query.embedding.layer.arrays)  # a Searcher's has none
        self._donors = usable_donors(present, self._recipe, self._detail)

    def prepare(self, rows: NDArray[Any]) -> None:
        """Embed those that no layer holds."""
        self._open_donors()
        targets, database = self._targets, self._targets.layer.database
        rows = np.unique(rows)
        digests, first = np.unique(targets.digests[rows], return_index=True)
        new = np.sort(rows[first[[not lender for lender in find_lenders(self._donors, digests)]]])
        if not len(new):
            return
        check_writable(database)
        check_disk(database, 2 * bytes_needed(self._recipe, self._detail, int(targets.lengths(new).sum()), len(new)))
        waiting: list[Protein] = []
        residues, kept = 0, time.monotonic()
        with closing(embed_rows(targets, new, self._recipe, self._sides.options)) as embedded:
            for row, arrays in zip(new, embedded, strict=True):
                waiting.append((targets.digests[row], len(targets[row]), arrays))
                residues += len(targets[row])
                if row == new[-1] or residues > _MOST_WAITING or time.monotonic() - kept > draft.CHECKPOINT_SECONDS:
                    keep_candidates(database, self._recipe, self._detail.precision, waiting)
                    waiting, residues, kept = [], 0, time.monotonic()
        self._open_donors()

    def sides(self, query: int, rows: NDArray[Any]) -> Sides:
        letters, proteins = [self._targets[row] for row in rows.tolist()], []
        for own, lender in zip(letters, find_lenders(self._donors, self._targets.digests[rows]), strict=True):
            if not lender:
                raise self._targets.layer.damaged("a candidate that was just embedded is gone")
            proteins.append(lender[0].protein(lender[1], len(own)))
        none = {name: array[:0] for name, array in self._query.embedding.protein(query).items()}
        embedding = Embedding.in_memory(proteins or [none], self._recipe)
        target = _Excerpt(Sequences.in_memory(letters), embedding, whole=self._sides.target, rows=rows)
        return Sides(self._query, target, self._sides.options)


def on_candidates(
    sides: Sides, batches: Iterable[Hits], worker: Callable[[Sides], Work]
) -> Iterator[tuple[list[Hits], Work]]:
    """Groups of batches whose candidates have been embedded, and what to do for each of their queries."""
    candidates = _Candidates(sides)

    def work(query: int, columns: Columns) -> Columns:
        rows, places = np.unique(columns["target"], return_inverse=True)
        hits = worker(candidates.sides(query, rows))(query, columns | {"target": places})
        return hits | {"target": rows[hits["target"]]}

    for group in batched(batches, lambda hits: hits.counts.sum() + len(hits.counts), _HITS_AT_ONCE):
        candidates.prepare(np.concatenate([hits.columns["target"] for hits in group]))
        yield group, work
