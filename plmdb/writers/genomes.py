"""Write Biopython's records as GenBank and as GFF3."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from Bio import BiopythonWarning, SeqIO

from plmdb.readers.genomes.genes import UNTRANSLATABLE, qualifier, translated
from plmdb.readers.genomes.gff import QUALIFIERS, SCORE, SOURCE, STRANDS

_ATTRIBUTES = {theirs: ours for ours, theirs in QUALIFIERS.items()}
_RESERVED = (
    "ID",
    "Name",
    "Alias",
    "Parent",
    "Target",
    "Gap",
    "Derives_from",
    "Note",
    "Dbxref",
    "Ontology_term",
    "Is_circular",
)
_STRANDS = {number: sign for sign, number in STRANDS.items()}
_KINDS = {"source": "region", "misc_feature": "sequence_feature"}


def genbank_text(record: Any) -> str:
    record.annotations["source"] = record.annotations.get("source") or "."  # which Biopython reads as empty
    with warnings.catch_warnings(action="ignore", category=BiopythonWarning):  # long names, which are kept
        SeqIO.write(record, text := io.StringIO(), "genbank")
    return text.getvalue()


def _escaped(text: str) -> str:
    return re.sub(r"[%;=&,\x00-\x1f\x7f]", lambda found: quote(found[0], safe=""), text)


def _contig(record: Any) -> str:
    return quote(record.id, safe=".:^*$@!+_?-|")


def _attributes(feature: Any, name: str) -> dict[str, list[str]]:
    """Other names with a capital are GFF3's to give."""
    found = {"ID": [name]} if len(feature.location.parts) > 1 else {}
    for key, values in feature.qualifiers.items():
        key = _ATTRIBUTES.get(key, key)
        if key not in (SOURCE, SCORE, "translation", "codon_start", "phase"):
            found[key if key in _RESERVED else key[0].lower() + key[1:]] = [value or "true" for value in values]
    ends = str(feature.location)
    found |= {"start_range": [".", str(int(feature.location.start) + 1)]} if "<" in ends else {}
    found |= {"end_range": [str(int(feature.location.end)), "."]} if ">" in ends else {}
    return found


def _follows_from_bases(record: Any, feature: Any) -> bool:
    """Whether its translation does, and so need not be written."""
    with suppress(*UNTRANSLATABLE):
        return translated(record, feature).rstrip("*") == qualifier(feature, "translation")
    return False


def _feature_lines(record: Any, feature: Any, name: str) -> Iterator[str]:
    parts, phase = feature.location.parts, int(qualifier(feature, "codon_start") or 1) - 1
    attributes, score = _attributes(feature, name), qualifier(feature, SCORE)
    if "translation" in feature.qualifiers and not _follows_from_bases(record, feature):
        attributes["translation"] = feature.qualifiers["translation"]
    is_in_order = parts == sorted(parts, key=lambda part: part.start, reverse=parts[0].strand == -1)
    for number, part in enumerate(parts, 1):
        numbered = attributes if is_in_order else attributes | {"part": [str(number)]}
        cells = [
            _contig(record),
            _escaped(qualifier(feature, SOURCE)) or ".",
            _KINDS.get(feature.type, feature.type),
            min(int(part.start) + 1, int(part.end)),  # a site between two bases
            int(part.end),
            score if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", score) else ".",
            _STRANDS[part.strand],
            phase if feature.type == "CDS" else ".",
            ";".join(f"{_escaped(key)}={','.join(map(_escaped, values))}" for key, values in sorted(numbered.items()))
            or ".",
        ]
        yield "\t".join(map(str, cells)) + "\n"
        phase = (phase - len(part)) % 3


def gff_lines(records: Sequence[Any]) -> Iterator[str]:
    """With the sequences at the end, so that the file can be read alone."""
    yield "##gff-version 3\n"
    for record in records:
        yield f"##sequence-region {_contig(record)} 1 {len(record)}\n"
        for number, feature in enumerate(record.features, 1):
            if feature.location is not None:
                yield from _feature_lines(record, feature, f"{record.id}_feature{number}")
    if with_bases := [record for record in records if record.seq.defined]:
        yield "##FASTA\n"
    for record in with_bases:
        bases = str(record.seq)
        yield f">{record.id} {record.description}".rstrip() + "\n"
        yield from (bases[start : start + 60] + "\n" for start in range(0, len(bases), 60))
