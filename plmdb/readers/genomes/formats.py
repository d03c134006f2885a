"""Tell a genome's files from those of proteins."""

import os
import re
from collections.abc import Iterable
from typing import Literal

from plmdb.readers.fasta import is_nucleic_acid
from plmdb.readers.mmseqs import is_mmseqs
from plmdb.readers.text import read_text, to_bytes

GenomeFormat = Literal["genbank", "embl", "gff", "fasta"]
_HEAD = 2**16  # characters
_SIGNS: dict[GenomeFormat, str] = {
    "genbank": r"^LOCUS +\S",
    "embl": r"^ID   \S.* BP\.\s*$",
    "gff": r"^##gff-version|^\S+\t[^\t\n]+\t\S+\t\d+\t\d+\t\S+\t[-+.?]\t[012.]\t",
}


def genome_format(path: str) -> GenomeFormat | None:
    """None for anything else, and for a stream, which can be read only once."""
    if not os.path.isfile(path) or is_mmseqs(path):
        return None
    with read_text(path) as file:
        before, *records = re.split(r'(?m)^[ \t"]*>', file.read(_HEAD))
    for name, sign in _SIGNS.items():
        if re.search(sign, before, re.MULTILINE):
            return name
    letters = re.sub("[^A-Za-z]", "", "".join(record.partition("\n")[2] for record in records))
    return "fasta" if is_nucleic_acid(to_bytes(letters.upper())) else None


def genome_files(paths: Iterable[str]) -> dict[str, GenomeFormat]:
    return {path: kind for path in paths if (kind := genome_format(path))}
