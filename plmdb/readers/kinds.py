"""Tell what a file holds from how it begins."""

import re
from pathlib import Path
from typing import Literal

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.text import read_bytes

Kind = Literal[
    "text",  # of no kind that is known here, like any table of hits
    "FASTA sequences",
    "other sequences",
    "an MMseqs2 sequence database",
    "another MMseqs2 database",
    "a model",
    "a calibration",
    "an SS-predictor",
    "vectors",
    "a structure",
    "annotations",
    "a table of domains",
    "a manifest",
    "binary data",
]
_HEAD_BYTES = 2**16
_MMSEQS_SEQUENCE_TYPES = (0, 1, 2)  # proteins, nucleotides, profiles
# The first that matches decides.
_SIGNS: list[tuple[Kind, bytes]] = [
    ("text", rb"\A(Query= |# BLASTP-format |<!DOCTYPE html>)"),  # reports that quote headers
    ("a calibration", rb'(?s)\A.{8}\{.*"(heads\.|homology_log_odds)'),
    ("an SS-predictor", rb'(?s)\A.{8}\{".*"output_bias"'),
    ("vectors", rb"\A(\x93NUMPY|\x89HDF)"),
    ("a model", rb'\A(HMMER\d|HHsearch|INFERNAL|[\s\S]{8}\{".*"data_offsets")'),
    # An export that was stopped has no .dbtype yet.
    ("an MMseqs2 sequence database", rb"\A[A-Z]+\n\0"),
    ("another MMseqs2 database", rb"\A\0*(\d+\t[^\0]*\n\0|\0\Z)"),
    ("binary data", rb"\0"),
    ("a manifest", rb'\A\{\s*"format": "plmdb"'),
    ("a structure", rb"^(ATOM  |HETATM[ \d]|HEADER    |CRYST1 |_atom_site\.|_entry\.id)|\Adata_\S+\s+(#|_|loop_)"),
    ("other sequences", rb"^(LOCUS  |ID   \S|# STOCKHOLM|CLUSTAL |#NEXUS)|\A@.*\n.*\n\+"),
    ("a table of domains", rb"\A\S+\t\S+\t\d+\t\d+\t(CL\S+|-)\t[^\t\n]+\t(-?\d+\.\d|nan)\t\S+$"),
    ("annotations", rb"^(##gff-version|#=GF |# pfam_scan|#.* full sequence -)"),
    ("annotations", rb"^\S+\t[^\t\n]+\t\S+\t\d+\t\d+\t\S+\t[-+.?]\t[012.]\t"),  # GFF and GTF
    ("annotations", rb"^[^\t\n]+\t[0-9a-fA-F]{32}\t\d+\t[A-Za-z]"),  # InterProScan
    ("annotations", rb"^(\S+ +){17}(\d+ +){4}[01]\.\d\d\b|^\S+( +\d+){4} +PF\d{5}"),  # domtblout, pfam_scan
    ("annotations", rb'^PF\d{5}\t(CL\d+|\\N|)\t|"PF\d{5}[.\d]*" *:'),  # Pfam's clans, PLMSearch's JSON
    ("FASTA sequences", rb'(^|\r)(\xef\xbb\xbf)?[ \t"]*>'),
]


def kind_of(path: StrPath) -> Kind | None:
    """None if there is nothing to lose: no plain file, or an empty one."""
    if not Path(path).is_file():
        return None
    if (database_type := Path(f"{path}.dbtype")).is_file():
        holds_sequences = int.from_bytes(database_type.read_bytes()[:2], "little") in _MMSEQS_SEQUENCE_TYPES
        return "an MMseqs2 sequence database" if holds_sequences else "another MMseqs2 database"
    try:
        with read_bytes(path) as file:
            head = file.read(_HEAD_BYTES)
    except PlmdbError:  # an archive that does not open
        return "binary data"
    return next((kind for kind, sign in _SIGNS if re.search(sign, head, re.MULTILINE)), "text") if head else None
