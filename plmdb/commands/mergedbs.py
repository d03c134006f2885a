import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from plmdb.db.results import Result, derive_result
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.scoring.hits import Columns, Hits, concatenate, take
from plmdb.writers.files import refuse_overwrite


def _merged(parts: Sequence[Columns]) -> Columns:
    columns = concatenate(parts)
    if "bits" not in columns:
        return columns
    columns = take(columns, np.argsort(-columns["bits"], kind="stable"))
    _, first, group = np.unique(columns["target"], return_index=True, return_inverse=True)
    return take(columns, np.argsort(first[group], kind="stable"))  # parsers need a target's rows together


def mergedbs(query: StrPath, output: StrPath, results: Sequence[StrPath]) -> None:
    """Join results on the same two databases. Repeats stay, and so do the columns that all of them have."""
    refuse_overwrite(output, *results)
    first, *_ = opened = [Result.open(path, Sequences.open(query), None) for path in results]
    for path, result in zip(results, opened, strict=True):
        if result.sides["target"]["fingerprint"] != first.sides["target"]["fingerprint"]:
            raise PlmdbError(f"{path}: has another target database than {results[0]}; join the targets with concatdbs")
    names = [name for name in first.column_names if all(name in result.column_names for result in opened)]

    def batches() -> Iterator[Hits]:
        each = zip(
            *((pair for hits in result.batches(2**14, names) for pair in hits.per_query()) for result in opened),
            strict=True,
        )
        while batch := list(itertools.islice(each, 256)):
            yield Hits.join(batch[0][0][0], [_merged([columns for _, columns in parts]) for parts in batch])

    derive_result(output, opened, "mergedbs", batches())
