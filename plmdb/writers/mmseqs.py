"""Write databases and results in MMseqs2's format."""

import glob
import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from plmdb.db.clusters import CLUSTERING_STEPS
from plmdb.db.results import Result
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers import mmseqs
from plmdb.readers.mmseqs_results import AnyResult, mmseqs_keys
from plmdb.scoring.hits import Hits
from plmdb.storage.atomic import replacing
from plmdb.writers.cells import join_cells, number_cells, text_cells
from plmdb.writers.columns import Rows


def write_mmseqs(path: StrPath, kind: int, entries: Iterable[tuple[int, bytes]]) -> None:
    """Each file is replaced, never written through: it may be a link into another database."""
    if Path(f"{path}.0").exists() or glob.glob(f"{glob.escape(str(path))}.idx"):
        raise PlmdbError(f"{path}: MMseqs2 would read an older database's parts instead; run mmseqs rmdb on it")
    with ExitStack() as stack:  # unwinds in reverse, so .dbtype, which marks a finished step, appears last
        kind_path, *paths = (
            stack.enter_context(replacing(f"{path}{end}", follow=False)) for end in (".dbtype", ".index", "")
        )
        kind_path.write_bytes(kind.to_bytes(4, "little"))
        index, data = (stack.enter_context(scratch.open("wb")) for scratch in paths)
        for key, entry in entries:
            index.write(b"%d\t%d\t%d\n" % (key, data.tell(), data.write(entry + b"\0")))


def result_fields(rows: Rows, hits: Hits) -> list[Any]:
    """The cells that follow the target in a line of an MMseqs2 result."""
    columns = hits.columns
    if "evalue" not in columns:
        scores = columns.get("similarity", np.zeros(len(columns["target"]))) * 100  # MMseqs2 reads whole numbers only
        return [
            number_cells(columns["prefilter_score"] * 10 if "prefilter_score" in columns else scores),
            text_cells([b"0"] * len(scores)),
        ]
    if np.isnan(columns["evalue"]).any():
        raise PlmdbError("PLMAlign gives no E-values, which MMseqs2 needs; align with another --scoring")
    cells = [number_cells(np.ceil(columns["bits"])), rows.cells("fident"), rows.cells("evalue")]
    for side in ("query", "target"):
        cells += [
            number_cells(columns[f"{side}_start"]),
            number_cells(columns[f"{side}_end"] - 1),
            rows.cells(f"{side[0]}len"),
        ]
    return [*cells, rows.cells("cigar")] if "steps" in columns else cells


def export_result(path: StrPath, query: Sequences, target: Sequences, result: AnyResult) -> None:
    query_keys, target_keys = mmseqs_keys(query), mmseqs_keys(target)
    is_clustering = isinstance(result, Result) and result.step in CLUSTERING_STEPS

    def entries() -> Iterator[tuple[int, bytes]]:
        for hits in result.batches(2**14):
            keys = number_cells(target_keys[hits.columns["target"]])
            fields = [] if is_clustering else result_fields(Rows(query, target, hits, mmseqs=True), hits)
            lines = iter(join_cells([keys, *fields]).splitlines(keepends=True))
            for row, count in zip(hits.query_rows, hits.counts, strict=True):
                if count or not is_clustering:
                    yield query_keys[row], b"".join(itertools.islice(lines, count))

    kind = mmseqs.ALIGNMENT if "evalue" in result.column_names else mmseqs.PREFILTER
    write_mmseqs(path, mmseqs.CLUSTERING if is_clustering else kind, entries())
