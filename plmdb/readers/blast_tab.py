"""Read another program's BLAST-tab file."""

from collections.abc import Iterator

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.text import read_text, to_bytes


def read_blast_tab(path: StrPath) -> Iterator[tuple[bytes, bytes, float]]:
    """Each row's query, target and E-value."""
    with read_text(path) as file:
        for number, line in enumerate(file, 1):
            cells = line.split()
            if not cells or line.startswith("#") or (number == 1 and cells[10:11] == ["evalue"]):
                continue
            try:
                evalue = float(cells[10])
            except (IndexError, ValueError) as error:
                raise PlmdbError(
                    f"{path}: line {number} has no E-value in column 11; give the default 12 columns"
                ) from error
            yield to_bytes(cells[0]), to_bytes(cells[1]), evalue
