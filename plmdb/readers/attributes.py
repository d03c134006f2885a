"""Read a table of ids and attributes, as a spreadsheet or a database saves it."""

import csv
import itertools
from collections.abc import Iterator

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.text import read_text

_SEPARATORS = "\t,;"
_SAMPLE = 50  # lines


def _rows(path: StrPath, separator: str) -> Iterator[list[str]]:
    """From the column names on: the first line with several cells, but none that is narrower than the next."""
    with read_text(path) as file:
        rows = (
            [" ".join(cell.split()) for cell in row]
            for row in csv.reader(file, delimiter=separator, skipinitialspace=True)
        )
        filled = (row for row in rows if any(row))
        head = list(itertools.islice(filled, _SAMPLE))
        usual = max(map(len, head[len(head) // 2 :]), default=0)
        is_title = lambda row: sum(map(bool, row)) < 2 or len(row) < usual  # noqa: E731
        yield from itertools.chain(itertools.dropwhile(is_title, head), filled)


def _fit(path: StrPath, separator: str) -> float:
    """The share of rows that have as many cells as there are names."""
    names, *rows = [*itertools.islice(_rows(path, separator), _SAMPLE)] or [[]]
    return sum(len(row) == len(names) and " " not in row[0] for row in rows) / max(len(rows), 1)


def read_attributes(path: StrPath) -> Iterator[list[str]]:
    """The column names, and then the rows. The first column has the ids."""
    try:
        separator = max(_SEPARATORS, key=lambda separator: _fit(path, separator))
        if not _fit(path, separator):
            raise PlmdbError(
                f"{path}: not a table; give a line of column names, and then an id and its attributes on each"
            )
        rows = _rows(path, separator)
        yield (names := next(rows))
        for row in rows:
            if any(row[len(names) :]):
                raise PlmdbError(f"{path}: the row of {row[0]} has too many cells; put quotes around a {separator!r}")
            yield [*row, *[""] * len(names)][: len(names)]
    except csv.Error as error:
        raise PlmdbError(f"{path}: not a table ({error}); save it as CSV") from error
