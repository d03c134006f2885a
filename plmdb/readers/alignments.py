"""Read multiple alignments as families: A3M, aligned FASTA and Stockholm."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plmdb.batching import spread
from plmdb.errors import PlmdbError
from plmdb.readers.fasta import ANNOTATION_ROWS, clean_sequence
from plmdb.readers.text import read_text, to_bytes

MOST_MEMBERS = 200
_NAME = re.compile(
    r"(?P<stem>[^.].*?)\.(a3m|a2m|afa|aln|fma|msa|sto|stk|stockholm|fa|faa|fas|fasta)(\.(gz|bz2|xz|zst))?",
    re.IGNORECASE,
)
_GAP = ord("-")


class Family(NamedTuple):
    name: str
    description: str
    sequence: bytes  # its first
    members: list[
        bytes
    ]  # against that, as in A3M: a capital or a - for each of its residues, and insertions in lower case


def alignment_files(folder: str) -> list[str]:
    """None of a database, or of what is no folder."""
    if not Path(folder).is_dir() or Path(folder, "sequences.json").exists():
        return []
    return sorted(str(path) for path in Path(folder).iterdir() if _NAME.fullmatch(path.name))


def is_stockholm(path: str) -> bool:
    if not Path(path).is_file():
        return False
    with read_text(path) as file:
        return file.read(100).lstrip().startswith("# STOCKHOLM")


def _as_a3m(first: bytes, row: bytes) -> bytes:
    """From two rows with the same columns."""
    is_inserted, letters = np.frombuffer(first, np.uint8) == _GAP, np.frombuffer(row.upper(), np.uint8)
    return (letters | 32 * is_inserted.astype(np.uint8))[~is_inserted | (letters != _GAP)].tobytes()


def _family(name: str, description: str, texts: Sequence[str], path: str, notes: Counter[str]) -> Family:
    rows = [re.sub(rb"[.~]", b"-", to_bytes("".join(text.split())).rstrip(b"*")).replace(b"*", b"X") for text in texts]
    if odd := re.search(rb"[^A-Za-z-]", b"".join(rows)):
        raise PlmdbError(f"{path}: {odd[0].decode(errors='replace')!r} is neither an amino acid nor a gap; remove it")
    if not rows or not (sequence := clean_sequence(rows[0], path, notes)):
        raise PlmdbError(
            f"{path}: its first sequence is missing or empty; give an alignment in A3M, FASTA or Stockholm"
        )
    columns = [row.translate(None, bytes(range(ord("a"), ord("z") + 1))) for row in rows]
    if len(set(map(len, rows))) == 1 and not (
        rows[0].isupper() and len(set(map(len, columns))) == 1 and _GAP not in rows[0]
    ):
        members = [_as_a3m(rows[0], row) for row in spread(rows[1:], MOST_MEMBERS)]
    elif len(set(map(len, columns))) == 1 and rows[0].isupper():
        members = (
            spread(rows[1:], MOST_MEMBERS)
            if _GAP not in rows[0]
            else [_as_a3m(columns[0], row) for row in spread(columns[1:], MOST_MEMBERS)]
        )
    else:
        raise PlmdbError(f"{path}: its sequences do not have the same columns; align them, or give them as proteins")
    if len(rows) - 1 > MOST_MEMBERS:
        notes[f"with more than {MOST_MEMBERS} members, which are sampled evenly"] += 1
    return Family(
        "_".join(name.split()), description, sequence, [member for member in members if re.search(rb"[A-Z]", member)]
    )


def _stockholm(text: str, stem: str, path: str, notes: Counter[str]) -> Iterator[Family]:
    *blocks, rest = re.split(r"(?m)^//\s*$", text)
    if rest.strip():
        raise PlmdbError(f"{path}: does not end with //; download it again")
    for number, block in enumerate(blocks, 1):
        facts, rows = dict(reversed(re.findall(r"(?m)^#=GF +(\S+) +(.*\S)", block))), defaultdict[str, str](str)
        for name, part in re.findall(r"(?m)^([^#\s]\S*)[ \t]+(\S+)", block):
            rows[name] += part
        yield _family(
            facts.get("ID", stem if len(blocks) == 1 else f"{stem}_{number}"),
            facts.get("DE", ""),
            list(rows.values()),
            path,
            notes,
        )


def read_alignments(path: str, notes: Counter[str]) -> Iterator[Family]:
    """Each is named after its file, unless it has a name of its own."""
    with read_text(path) as file:
        text, named = file.read(), _NAME.fullmatch(Path(path).name)
    stem = named["stem"] if named else Path(path).stem
    if text.lstrip().startswith("# STOCKHOLM"):
        yield from _stockholm(text, stem, path, notes)
        return
    records = [record.partition("\n")[::2] for record in re.split(r"(?m)^>", re.sub(r"(?m)^[#;].*|\0", "", text))[1:]]
    records = [
        (header.split(None, 1), row)
        for header, row in records
        if to_bytes(header.partition(" ")[0]) not in ANNOTATION_ROWS
    ]
    description = "".join(records[0][0][1:]).strip() if records else ""
    yield _family(stem, description, [row for _, row in records], path, notes)
