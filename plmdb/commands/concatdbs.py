from plmdb.db.sequences import Sequences
from plmdb.embedding.copying import copy_proteins
from plmdb.options import StrPath
from plmdb.writers.files import refuse_overwrite


def concatdbs(
    first: StrPath, second: StrPath, output: StrPath, *, drop_embedded: bool = False, threads: int | None = None
) -> None:
    """Join two sequence databases, with their embeddings and domains."""
    refuse_overwrite(output, first, second)
    copy_proteins(
        [(part, range(len(part))) for part in map(Sequences.open, (first, second))], output, drop_embedded, threads
    )
