"""The forms in which a Python program may give queries."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.fasta import clean_sequence, is_aligned, is_nucleic_acid, parse_fasta, read_fasta, warn_of
from plmdb.readers.text import to_bytes, to_text

QueryInput = StrPath | Mapping[Any, Any] | Iterable[Any]
_FASTA_TEXT = re.compile(r'^[\s"\ufeff]*>', re.MULTILINE)
_FILE_NAME = re.compile(r".*(/.*|\.[a-z0-9]{2,5})")


def _text(sequence: Any) -> str:
    """Of a string, bytes, or Biopython's `Seq` or record."""
    sequence = getattr(sequence, "seq", sequence)
    return to_text(sequence) if isinstance(sequence, bytes) else str(sequence)


def _is_sequence(item: Any) -> bool:
    """As opposed to a collection of them. Biopython's can be iterated too, and can become bytes."""
    return isinstance(item, str) or hasattr(item, "__bytes__")


def _protein(name: Any, sequence: Any, notes: Counter[str]) -> tuple[bytes, bytes]:
    where = f"query {name}"
    if not (_is_sequence(sequence) or hasattr(sequence, "seq")):  # such as a table's None or NaN
        raise PlmdbError(f"{where}: {sequence!r} is not a sequence")
    text = to_bytes(_text(sequence))
    if not (letters := clean_sequence(text, where, notes, is_aligned([text]))):
        raise PlmdbError(f"{where}: is empty")
    if is_nucleic_acid(letters):
        raise PlmdbError(f"{where}: these are nucleotides; translate them to a protein first")
    return to_bytes(str(name)), letters


def _proteins(item: Any, default_name: str, notes: Counter[str]) -> Iterator[tuple[bytes, bytes]]:
    """The ids and letters that one item stands for."""
    is_string = isinstance(item, str)
    if is_string and _FASTA_TEXT.search(item):
        batches = parse_fasta(io.StringIO(item, newline=None), "the FASTA text", notes)
    elif isinstance(item, os.PathLike) or (is_string and (os.path.isfile(item) or _FILE_NAME.fullmatch(item))):
        batches = read_fasta(item, notes)
    elif isinstance(item, io.TextIOBase):
        batches = parse_fasta(item, getattr(item, "name", "the FASTA text"), notes)  # type: ignore[arg-type]
    else:
        is_pair = isinstance(item, Iterable) and not (_is_sequence(item) or hasattr(item, "seq"))
        name, sequence = item if is_pair else (getattr(item, "id", default_name), item)
        yield _protein(name, sequence, notes)
        return
    for records in batches:
        yield from zip(records.ids, records.sequences, strict=True)


def as_sequences(queries: QueryInput) -> Sequences:
    notes: Counter[str] = Counter()
    if isinstance(queries, Mapping):
        proteins = [_protein(name, sequence, notes) for name, sequence in queries.items()]
    elif _is_sequence(queries) or hasattr(queries, "seq") or isinstance(queries, os.PathLike | io.TextIOBase):
        proteins = list(_proteins(queries, "query", notes))
    else:
        proteins = [protein for i, item in enumerate(queries, 1) for protein in _proteins(item, f"query{i}", notes)]
    warn_of(notes, "queries")
    if not proteins:
        raise PlmdbError("no query was given")
    return Sequences.in_memory([letters for _, letters in proteins], [name for name, _ in proteins])
