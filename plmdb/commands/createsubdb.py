from pathlib import Path

from plmdb.db.sequences import Sequences
from plmdb.embedding.copying import copy_proteins
from plmdb.options import StrPath
from plmdb.readers.mmseqs import is_mmseqs
from plmdb.readers.selection import distinct_rows
from plmdb.readers.text import read_text, to_bytes
from plmdb.writers.files import refuse_overwrite


def createsubdb(
    listed: StrPath, database: StrPath, output: StrPath, *, id_mode: int | None = None, drop_embedded: bool = False
) -> None:
    """Copy some proteins, with their embeddings and domains. `listed` has one a line, or is a database."""
    refuse_overwrite(output, database)
    sequences = Sequences.open(database)
    if Path(listed).is_dir():
        other = Sequences.open(listed)
        rows = distinct_rows(sequences, map(other.id, range(len(other))), id_mode=1)
    else:
        if is_mmseqs(listed):
            listed, id_mode = f"{listed}.index", id_mode or 0
        with read_text(listed) as file:
            names = (to_bytes(line.split()[0].removeprefix(">")) for line in file if line.strip())
            rows = distinct_rows(sequences, names, id_mode)
    copy_proteins([(sequences, rows)], output, drop_embedded)
