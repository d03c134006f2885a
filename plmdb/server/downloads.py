"""A job's hits in each form that the server gives."""

import json
import math
import tempfile
import zipfile
from collections.abc import Iterator

from plmdb.server.jobs import Job
from plmdb.writers.cells import join_cells
from plmdb.writers.reports import a3m_files


def as_table(job: Job) -> Iterator[bytes]:
    return (join_cells(list(map(rows.cells, job.search.layout.columns))) for rows in job.rows())


def as_json(job: Job) -> Iterator[bytes]:
    layout, separator = job.search.layout, ""
    yield f'{{"warnings": {json.dumps(job.warnings)}, "hits": ['.encode()
    for rows in job.rows():
        columns = (
            [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in rows.array(name).tolist()]
            for name in layout.columns
        )
        if hits := [dict(zip(layout.titles, cells, strict=True)) for cells in zip(*columns, strict=True)]:
            yield (separator + json.dumps(hits)[1:-1]).encode()
            separator = ", "
    yield b"]}\n"


def as_a3m(job: Job) -> Iterator[bytes]:
    """Of a single query."""
    return (text for _, text in a3m_files(job.rows()))


def as_a3m_archive(job: Job) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, text in a3m_files(job.rows()):
                archive.writestr(name, text)
        file.seek(0)
        while block := file.read(2**20):
            yield block
