from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.steps.copying import copy_proteins


def concatdbs(first: StrPath, second: StrPath, output: StrPath, *, threads: int | None = None) -> None:
    """Join two sequence databases, with their embeddings and domains."""
    copy_proteins([(own, range(len(own))) for own in map(Sequences.open, (first, second))], output, threads)
