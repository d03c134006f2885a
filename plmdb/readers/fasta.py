"""Read protein FASTA in the dialects that people bring, a part at a time."""

import logging
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from plmdb.db.sequences import MAX_RESIDUES
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.identifiers import some_of
from plmdb.readers.text import read_text, to_bytes, to_text

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 2**24
_CHUNK = 2**19  # characters; small enough to stay in the cache
_SAMPLE = 100  # the first records, by which a file is judged
_NUCLEOTIDE_EVIDENCE = 20  # residues; a shorter run of A, C, G and T may well be a peptide
_NUCLEOTIDES = b"ACGTUN"
_AMBIGUOUS_NUCLEOTIDES = b"RYKMSWBDHVX"
_L, _E = b"LE"  # no code for a nucleotide, and in nearly every protein
_NUCLEIC_ACIDS = "left out as nucleic acids"

_IGNORED = (string.whitespace + string.digits + '-"').encode()
_PLAINLY_IGNORED = _IGNORED.replace(b" ", b"")  # a space may be part of a sentence
_UPPER = bytes(c & ~32 if chr(c) in string.ascii_letters else c for c in range(256))
_UPPER_OR_NUL = bytes(c if chr(c) in string.ascii_uppercase else 0 for c in _UPPER)
_COMMENT = re.compile(rb"^[;#].*", re.MULTILINE)
_ODD_HEADER = re.compile(rb'^(?:[ \t]*"(>(?:[^"\n]|"")*)"?|[ \t]+(?=>))', re.MULTILINE)  # quoted or indented
_SEQUENCE_LINE = re.compile(rb'^[ \t"]*(?=.*?[A-Za-z]{20})[A-Za-z*.-]+[ \t"]*$', re.MULTILINE)
# Such as BioMart's "Sequence unavailable". Residues come in blocks of ten.
_SENTENCE = re.compile(rb'^[ \t"]*(?![A-Za-z]{10} )[A-Z][a-z]+( [A-Za-z]+)+\.?[ \t"]*$', re.MULTILINE)
# What HH-suite adds to an alignment.
ANNOTATION_ROWS = {b"ss_pred", b"ss_conf", b"ss_dssp", b"ss_cons", b"sa_dssp", b"aa_dssp", b"aa_pred"}


class Records(NamedTuple):
    """Columns of one batch. An id is the first word of its header."""

    ids: list[bytes]
    headers: list[bytes]
    sequences: list[bytes]


def warn_of(notes: Counter[str], source: StrPath) -> None:
    for note, count in (+notes).items():
        log.warning("%s: %d %s %s", source, count, "record" if count == 1 else "records", note)


def is_aligned(texts: Sequence[bytes]) -> bool:
    """Whether these sequences' dots are gaps, though they have no dashes. Otherwise they are stops, as gffread's."""
    rows = [b"".join(_COMMENT.sub(b"", text).split()) for text in texts]
    if len(rows) == 1:
        return b".." in rows[0]
    return len(set(map(len, rows))) == 1 and not all(row.endswith(b".") for row in rows)


def clean_sequence(text: bytes, where: str, notes: Counter[str], aligned: bool = False) -> bytes:
    """Upper-case letters alone; may be empty."""
    text = _COMMENT.sub(b"", text)
    if words := _SENTENCE.search(text):
        raise PlmdbError(f"{where}: {to_text(words[0].strip())!r} is not a sequence in one-letter code; remove it")
    sequence = text.translate(_UPPER, _IGNORED + b"." if aligned or b"-" in text else _IGNORED).rstrip(b"*.")
    for stop in (b"*", b"."):
        if stop in sequence:
            notes[f"with an inner {stop.decode()} that became X"] += 1
            sequence = sequence.replace(stop, b"X")
    if sequence and not sequence.isalpha():
        odd = next(c for c in to_text(sequence) if c not in string.ascii_uppercase)
        hint = "start each header on a new line" if odd == ">" else "remove it or write X"
        raise PlmdbError(f"{where}: {odd!r} is not an amino acid; {hint}")
    if len(sequence) > MAX_RESIDUES:
        raise PlmdbError(
            f"{where}: {len(sequence):,} residues, above the limit of {MAX_RESIDUES:,}; split or remove it"
        )
    return sequence


def is_nucleic_acid(letters: bytes) -> bool:
    """Silk and collagen are rich in A and G, but have other letters too, or lack one of the four."""
    others = letters.translate(None, _NUCLEOTIDES)
    return (
        len(letters) >= _NUCLEOTIDE_EVIDENCE
        and len(others) < 0.1 * len(letters)
        and not others.translate(None, _AMBIGUOUS_NUCLEOTIDES)
        and len(set(letters) & set(b"ACGTU")) >= 4
    )


def _split_lines(lines: bytes) -> list[bytes]:
    """What comes before the first header, and then each record without its `>`."""
    parts = (b"\n" + lines).split(b"\n>")
    marks = np.count_nonzero(np.frombuffer(lines, np.uint8) == ord(">"))  # ten times as fast as bytes.count
    if len(parts) <= marks:  # some do not begin a line
        tidied = _ODD_HEADER.sub(lambda match: (match[1] or b"").replace(b'""', b'"'), lines)
        parts = (b"\n" + tidied).split(b"\n>")
    return parts


def _raw_records(file: TextIO, path: StrPath) -> Iterator[list[bytes]]:
    """Batches of records, each without its `>`. All but the last have enough to judge the file by."""
    title, waiting = b"", list[bytes]()
    while text := file.read(_CHUNK) + file.readline(MAX_RECORD_BYTES):
        # Files joined with cat keep their byte-order marks, and web pages have no-break spaces.
        rest, *begun = _split_lines(to_bytes(text.replace("\ufeff", "").replace("\xa0", " ")))
        if waiting:
            waiting[-1] += rest[1:]  # without the line end that was put before it
            if len(waiting[-1]) > MAX_RECORD_BYTES:
                name = to_text(waiting[-1][:60].partition(b"\n")[0])
                raise PlmdbError(
                    f"{path}: record {name}: far above the limit of {MAX_RESIDUES:,} residues; is it a genome?"
                )
        else:
            title += rest
            if len(title) > MAX_RECORD_BYTES:
                break
            if begun and (b"\0" in title or _SEQUENCE_LINE.search(title)):
                raise PlmdbError(f"{path}: a sequence or binary data comes before the first >header; give FASTA text")
        if len(waiting) >= _SAMPLE and begun:
            yield waiting
            waiting = []
        waiting += begun
    if waiting:
        yield waiting
    elif title.strip():
        hint = "save it as UTF-8, not UTF-16" if b"\0>" in title or b">\0" in title else "give a protein FASTA file"
        raise PlmdbError(f"{path}: not FASTA, as no line starts with >; {hint}")


class _Parser:
    def __init__(self, path: StrPath, notes: Counter[str]) -> None:
        self._path, self._notes = path, notes
        self._seen, self._is_aligned, self._has_named_nucleic_acids = 0, False, False

    def _sequences(self, ids: list[bytes], texts: list[bytes]) -> tuple[list[bytes], dict[int, str]]:
        """With the places of those that are no proteins, and the reasons. Most need only the first line's work."""
        sequences = [text.translate(_UPPER_OR_NUL, _PLAINLY_IGNORED) for text in texts]
        left_out = {}
        if not ANNOTATION_ROWS.isdisjoint(ids):
            left_out = {i: "left out as secondary structure" for i, name in enumerate(ids) if name in ANNOTATION_ROWS}
        for i in [
            i for i, s in enumerate(sequences) if 0 in s or len(s) > MAX_RESIDUES or (_L not in s and _E not in s)
        ]:
            if i in left_out:
                continue
            if _SENTENCE.fullmatch(texts[i].strip()):
                left_out[i] = "left out, with words in place of a sequence"
                continue
            where = f"{self._path}: record {to_text(ids[i])}"
            sequences[i] = clean_sequence(texts[i], where, self._notes, self._is_aligned)
            if not sequences[i]:
                left_out[i] = "left out as empty"
            elif is_nucleic_acid(sequences[i]):
                left_out[i] = _NUCLEIC_ACIDS
        return sequences, left_out

    def _judge_nucleic_acids(self, records: Records, left_out: dict[int, str]) -> None:
        """A file of them is refused. Among proteins, the first are named, in case one is a protein after all."""
        sample = [i for i in range(len(records.ids))[:_SAMPLE] if left_out.get(i, _NUCLEIC_ACIDS) == _NUCLEIC_ACIDS]
        if not self._seen and is_nucleic_acid(b"".join(records.sequences[i] for i in sample)):
            name = to_text(records.ids[sample[0]])
            raise PlmdbError(
                f"{self._path}: record {name}: these are nucleotides; to have their genes called, give them as a file"
            )
        names = [records.ids[i] for i, reason in left_out.items() if reason == _NUCLEIC_ACIDS]
        if names and not self._has_named_nucleic_acids:
            log.warning("%s: these are nucleotides, not proteins: %s", self._path, some_of(names))
            self._has_named_nucleic_acids = True

    def parse(self, raw: list[bytes]) -> Records:
        parts = [record.partition(b"\n") for record in raw]
        headers, texts = [part[0].strip() for part in parts], [part[2] for part in parts]
        if not all(headers):
            number = self._seen + headers.index(b"") + 1
            raise PlmdbError(f"{self._path}: record {number} has an empty header; give it an id")
        ids = [header.split(None, 1)[0] for header in headers]
        if not self._seen:
            self._is_aligned = is_aligned(texts[:_SAMPLE])
        sequences, left_out = self._sequences(ids, texts)
        if b" mol:na " in b"".join(headers):
            left_out |= {i: f"{_NUCLEIC_ACIDS} by mol:na" for i, header in enumerate(headers) if b" mol:na " in header}
        records = Records(ids, headers, sequences)
        self._judge_nucleic_acids(records, left_out)
        self._notes.update(left_out.values())
        self._seen += len(raw)
        if not left_out:
            return records
        return Records(*([cell for i, cell in enumerate(column) if i not in left_out] for column in records))


def parse_fasta(file: TextIO, name: StrPath, notes: Counter[str]) -> Iterator[Records]:
    """`notes` counts the records that were changed or left out, by reason. An empty file gives no batch."""
    return map(_Parser(name, notes).parse, _raw_records(file, name))


def read_fasta(path: StrPath, notes: Counter[str]) -> Iterator[Records]:
    with read_text(path) as file:
        yield from parse_fasta(file, path, notes)
