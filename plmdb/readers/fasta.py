"""Read protein FASTA in the dialects that people bring, a part at a time."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from plmdb.db.sequences import MAX_RESIDUES
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.text import read_text, to_bytes, to_text

MAX_RECORD_BYTES = 2**24
_CHUNK = 2**19  # characters; small enough to stay in the cache
_NUCLEOTIDE_EVIDENCE = 30  # residues; a shorter run of A, C, G and T may well be a peptide

_IGNORED = (string.whitespace + string.digits + "-.").encode()
_UPPER = bytes(c & ~32 if chr(c) in string.ascii_letters else c for c in range(256))
_UPPER_OR_NUL = bytes(c if chr(c) in string.ascii_uppercase else 0 for c in _UPPER)
_COMMENT = re.compile(rb"^[;#].*", re.MULTILINE)


class Records(NamedTuple):
    """Columns of one batch. An id is the first word of its header."""

    ids: list[bytes]
    headers: list[bytes]
    sequences: list[bytes]


def clean_sequence(text: bytes, where: str, notes: Counter[str]) -> bytes:
    """Upper-case letters alone; may be empty."""
    sequence = _COMMENT.sub(b"", text).translate(_UPPER, _IGNORED).rstrip(b"*")
    if b"*" in sequence:
        notes["with an inner * that became X"] += 1
        sequence = sequence.replace(b"*", b"X")
    if sequence and not sequence.isalpha():
        odd = next(c for c in to_text(sequence) if c not in string.ascii_uppercase)
        hint = "start each header on a new line" if odd == ">" else "remove it or write X"
        raise PlmdbError(f"{where}: {odd!r} is not an amino acid; {hint}")
    if len(sequence) > MAX_RESIDUES:
        raise PlmdbError(
            f"{where}: {len(sequence):,} residues, above the limit of {MAX_RESIDUES:,}; split or remove it"
        )
    return sequence


def _raw_records(file: TextIO, path: StrPath) -> Iterator[list[bytes]]:
    """Batches of records, each without its `>`."""
    rest, started = b"\n", False
    while text := file.read(_CHUNK):
        # Files joined with cat keep their byte-order marks, and web pages have no-break spaces.
        *whole, rest = (rest + to_bytes(text.replace("\ufeff", "").replace("\xa0", " "))).split(b"\n>")
        if whole and not started:
            if re.search(rb"\0|^[A-Z]{40,}$", whole.pop(0), re.MULTILINE):
                raise PlmdbError(f"{path}: a sequence or binary data comes before the first >header; give FASTA text")
            started = True
        if len(rest) > MAX_RECORD_BYTES:
            if not started:
                break
            name = to_text(rest[:60].partition(b"\n")[0])
            raise PlmdbError(
                f"{path}: record {name}: far above the limit of {MAX_RESIDUES:,} residues; is it a genome?"
            )
        if whole:
            yield whole
    if not started:
        hint = "save it as UTF-8, not UTF-16" if b"\0>" in rest or b">\0" in rest else "give a protein FASTA file"
        raise PlmdbError(f"{path}: not FASTA, as no line starts with >; {hint}")
    yield [rest]


def _parse(raw: list[bytes], path: StrPath, first: int, notes: Counter[str]) -> Records:
    parts = [record.partition(b"\n") for record in raw]
    headers = [part[0].strip() for part in parts]
    if not all(headers):
        raise PlmdbError(f"{path}: record {first + headers.index(b'') + 1} has an empty header; give it an id")
    ids = [header.split(None, 1)[0] for header in headers]
    sequences = [part[2].translate(_UPPER_OR_NUL, _IGNORED) for part in parts]
    for i in [i for i, s in enumerate(sequences) if 0 in s or len(s) > MAX_RESIDUES]:
        sequences[i] = clean_sequence(parts[i][2], f"{path}: record {to_text(ids[i])}", notes)
    left_out = {i for i, s in enumerate(sequences) if not s}
    if b" mol:na " in b"".join(headers):
        left_out |= {i for i, header in enumerate(headers) if b" mol:na " in header}
    notes.update("left out as nucleic acids" if sequences[i] else "left out as empty" for i in left_out)
    columns = (ids, headers, sequences)
    return Records(*([x for i, x in enumerate(c) if i not in left_out] for c in columns) if left_out else columns)


def _refuse_nucleotides(records: Records, path: StrPath) -> None:
    """Judge by the first records together: single proteins, like silk, may look like DNA."""
    letters = b"".join(records.sequences[:100])
    others = len(letters.translate(None, b"ACGTUN"))
    if len(letters) >= _NUCLEOTIDE_EVIDENCE and others < 0.1 * len(letters) and len(set(letters) & set(b"ACGTU")) >= 4:
        raise PlmdbError(
            f"{path}: record {to_text(records.ids[0])}: these are nucleotides; translate them to proteins first"
        )


def read_fasta(path: StrPath, notes: Counter[str]) -> Iterator[Records]:
    """`notes` counts the records that were changed or left out, by reason."""
    with read_text(path) as file:
        seen = 0
        for raw in _raw_records(file, path):
            records = _parse(raw, path, seen, notes)
            if not seen:
                _refuse_nucleotides(records, path)
            seen += len(raw)
            yield records
