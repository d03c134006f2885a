import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from plmdb.db import sequences
from plmdb.db.layer import StrPath, is_current, manifest_path
from plmdb.db.writer import draft_layer
from plmdb.errors import PlmdbError
from plmdb.exchange.fasta import read_fasta

log = logging.getLogger(__name__)


def createdb(inputs: StrPath | Sequence[StrPath], database: StrPath) -> None:
    """Make a sequence database from FASTA files, which may be compressed; `-` is standard input."""
    names = [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    if manifest_path(database, "result").exists():
        raise PlmdbError(f"{database}: is a result; give the database a name of its own")
    notes: Counter[str] = Counter()
    with draft_layer(database, sequences.NAME) as draft, closing(sequences.SequenceWriter(draft, notes)) as writer:
        for name in names:
            for records in read_fasta("-" if name == "stdin" else name, notes):
                writer.add(name, *records)
        if not len(writer):
            raise PlmdbError(f"{', '.join(names)}: no record holds a protein sequence")
        identity, facts = writer.finish()
        if not is_current(database, sequences.NAME, identity):
            draft.commit(identity, **facts)
        for note, count in notes.items():
            log.warning("%s: %d %s %s", ", ".join(names), count, "record" if count == 1 else "records", note)
        log.info("%s: %s proteins, %s residues", ", ".join(names), f"{len(writer):,}", f"{draft.rows['residues']:,}")
