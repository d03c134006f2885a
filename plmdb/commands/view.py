import os

from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.exchange.streams import write_bytes
from plmdb.steps.selection import find_rows


def view(database: StrPath, *, id_list: str, id_mode: int = 0) -> None:
    """Print some proteins as FASTA. `id_list` has commas between them."""
    sequences = Sequences.open(database)
    with write_bytes("-") as file:
        rows = find_rows(sequences, os.fsencode(id_list).split(b","), id_mode)
        file.writelines(map(sequences.fasta, rows.tolist()))
