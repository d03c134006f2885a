import os

from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.readers.selection import find_rows
from plmdb.writers.files import write_bytes


def view(database: StrPath, *, id_list: str, id_mode: int | None = None) -> None:
    """Print some proteins as FASTA. `id_list` has commas between them."""
    sequences = Sequences.open(database)
    with write_bytes("-") as file:
        rows = find_rows(sequences, os.fsencode(id_list).split(b","), id_mode)
        file.writelines(map(sequences.fasta, rows.tolist()))
