from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.writers.files import refuse_overwrite, write_bytes


def convert2fasta(database: StrPath, output: StrPath) -> None:
    """Write a sequence database as FASTA."""
    refuse_overwrite(output, database)
    sequences = Sequences.open(database)
    with write_bytes(output, "FASTA sequences") as file:
        file.writelines(map(sequences.fasta, range(len(sequences))))
