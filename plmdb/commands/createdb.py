import itertools
import logging
import os
import string
from collections import Counter
from collections.abc import Sequence

from plmdb.db.sequences import Sequences, SequenceWriter, writing_sequences
from plmdb.errors import UsageError
from plmdb.memory import Size, threads_within
from plmdb.options import StrPath
from plmdb.readers import mmseqs
from plmdb.readers.fasta import clean_sequence, read_fasta
from plmdb.readers.identifiers import short_id

log = logging.getLogger(__name__)

# MMseqs2 counts gaps and stops as residues. As X they keep its positions and lengths right.
_LETTERS_OR_X = bytes(code if chr(code) in string.ascii_letters else ord("X") for code in range(256))


def _import_mmseqs(path: str, writer: SequenceWriter, notes: Counter[str]) -> None:
    entries = mmseqs.read_sequences(path)
    while batch := list(itertools.islice(entries, 10_000)):
        notes.update("left out as empty" for *_, residues in batch if not residues)
        notes.update(
            "with other characters than letters, which became X"
            for *_, letters in batch
            if letters and not letters.isalpha()
        )
        records = [
            (
                short_id(header.split()[0]),
                header,
                clean_sequence(residues.translate(_LETTERS_OR_X), f"{path}: key {key}", notes),
                key,
            )
            for key, header, residues in batch
            if residues
        ]
        if records:
            writer.add(path, *zip(*records, strict=True))


def createdb(inputs: StrPath | Sequence[StrPath], database: StrPath, *, split_memory_limit: Size = None) -> None:
    """Make a sequence database from FASTA files, `-` for standard input, or one MMseqs2 database."""
    threads_within(split_memory_limit, 1)
    names = [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    if len(names) > 1 and any(map(mmseqs.is_mmseqs, names)):
        raise UsageError(
            "an MMseqs2 database keeps its keys, so it must be the only input; join several with concatdbs"
        )
    notes: Counter[str] = Counter()
    least_bytes = 0.8 * sum(os.path.getsize(name) for name in names if os.path.isfile(name))
    with writing_sequences(database, notes, least_bytes) as writer:
        for name in names:
            if mmseqs.is_mmseqs(name):
                _import_mmseqs(name, writer, notes)
                continue
            for records in read_fasta("-" if name == "stdin" else name, notes):
                writer.add(name, *records)
    for note, count in notes.items():
        log.warning("%s: %d %s %s", ", ".join(names), count, "record" if count == 1 else "records", note)
    made = Sequences.open(database)
    log.info("%s: %s proteins, %s residues", ", ".join(names), f"{len(made):,}", f"{len(made.residues):,}")
