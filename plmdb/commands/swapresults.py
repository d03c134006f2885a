from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks, runs
from plmdb.db.results import describe_sides, write_result
from plmdb.db.sequences import Sequences
from plmdb.memory import Size, threads_within
from plmdb.options import StrPath
from plmdb.readers.mmseqs_results import AnyResult, open_result
from plmdb.scoring.hits import COLUMN_TYPES, HITS_PER_BATCH, RAGGED, Columns, Hits
from plmdb.storage.checked import spans
from plmdb.storage.digests import fingerprint
from plmdb.storage.scratch import Spool, sorted_records
from plmdb.writers.files import refuse_overwrite

_OTHER_SIDE = np.array([0, 2, 1], np.uint32)  # of each operation in a backtrace


def _swapped(hits: Hits, queries: Sequences, targets: Sequences, scoring: str) -> Columns:
    columns = hits.columns | {"target": hits.queries}
    if "evalue" in columns:
        for end in ("start", "end"):
            columns[f"query_{end}"], columns[f"target_{end}"] = columns[f"target_{end}"], columns[f"query_{end}"]
        lengths = targets.lengths(hits.columns["target"]) / queries.lengths(hits.queries)
        spaces = lengths * len(queries.residues) / len(targets.residues)
        # Our E-values count proteins, and BLOSUM62's residues.
        growth = len(queries) / len(targets) if scoring == "codes" else spaces
        columns |= {"evalue": columns["evalue"] * growth, "bits": columns["bits"] + np.log2(spaces / growth)}
    if "steps" in columns:
        columns["steps"] = columns["steps"] >> 2 << 2 | _OTHER_SIDE.take(columns["steps"] & 3, mode="clip")
    return columns


def _falling(scores: NDArray[Any]) -> NDArray[np.uint64]:
    """Whole numbers that rise as the scores fall."""
    bits = (scores.astype(np.float64) + 0).view(np.uint64)
    return np.where(scores < 0, bits, bits ^ np.uint64(2**63 - 1))


def _batches(source: AnyResult, queries: Sequences, targets: Sequences, folder: Path) -> Iterator[Hits]:
    """The hits and their order go through scratch files, so the result may be larger than memory."""
    spools = {name: Spool(COLUMN_TYPES[name], folder) for name in source.column_names}
    new_queries, order = Spool(np.int64, folder), Spool(np.int64, folder)
    ragged_starts = {name: Spool(np.int64, folder) for name in RAGGED if name in spools}

    def keys() -> Iterator[list[NDArray[Any]]]:
        for hits in source.batches(HITS_PER_BATCH):
            columns, rows = _swapped(hits, queries, targets, source.scoring), hits.columns["target"]
            scores = next(
                (columns[name] for name in ("bits", "similarity", "prefilter_score") if name in columns), 0 * rows
            )
            # A pair's further alignments stay after its first.
            _, first, pair = np.unique(hits.queries * len(targets) + rows, return_index=True, return_inverse=True)
            differs = targets.digests[rows] != queries.digests[hits.queries]
            yield [
                rows,
                differs,
                _falling(scores[first[pair]]),
                hits.queries,
                spools["target"].rows + np.arange(len(rows)),
            ]
            for name, spool in ragged_starts.items():
                counts = columns[RAGGED[name].counts]
                spool.append(spools[name].rows + counts.cumsum() - counts)
            for name, spool in spools.items():
                spool.append(columns[name])

    for rows, *_, places in sorted_records(keys(), ["u4", "u1", "u8", "u4", "i8"], folder):
        new_queries.append(rows)
        order.append(places)
    stored = {name: spool.finish() for name, spool in spools.items()}
    starts = {name: spool.finish() for name, spool in ragged_starts.items()}
    rows, places = new_queries.finish(), order.finish()
    for part in chunks(range(len(targets))):
        offsets = rows.searchsorted(np.arange(part.start, part.stop + 1))
        for run in runs((np.diff(offsets) + 1).tolist(), HITS_PER_BATCH):
            sources = places[offsets[run.start] : offsets[run.stop]]
            columns = {name: column[sources] for name, column in stored.items() if name not in RAGGED}
            for name in starts:
                columns[name] = stored[name][spans(starts[name][sources], columns[RAGGED[name].counts])]
            yield Hits(part.start + run.start, np.diff(offsets[run.start : run.stop + 1]), columns)


def swapresults(
    query: StrPath, target: StrPath, result: StrPath, output: StrPath, *, split_memory_limit: Size = None
) -> None:
    """Exchange query and target. E-values then refer to a search of the former queries."""
    threads_within(split_memory_limit, 1)
    refuse_overwrite(output, result)
    queries, targets = Sequences.open(query), Sequences.open(target)
    source = open_result(result, queries, targets)
    identity = fingerprint("swapresults", source.fingerprint, queries.layer.fingerprint, targets.layer.fingerprint)
    batches = _batches(source, queries, targets, Path(output))
    write_result(
        output, identity, batches, **describe_sides(targets, queries), step="swapresults", scoring=source.scoring
    )
