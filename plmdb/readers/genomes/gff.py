"""The features of a GFF3 file."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from Bio.SeqFeature import CompoundLocation, SeqFeature, SimpleLocation

from plmdb.errors import PlmdbError

STRANDS = {"+": 1, "-": -1, ".": None, "?": 0}
# GenBank's names for its attributes. The last two stand for columns.
QUALIFIERS = {"Note": "note", "Dbxref": "db_xref", "ec_number": "EC_number"}
SOURCE, SCORE = "source", "score"
_TRANSCRIPTS = ("mRNA", "transcript")


def _feature(cells: list[str]) -> Any:
    _, source, kind, start, end, score, strand, phase, attributes = cells
    qualifiers = {}
    for attribute in filter(None, map(str.strip, attributes.removeprefix(".").split(";"))):
        key, values = attribute.split("=", 1)
        key = QUALIFIERS.get(key, key)
        # Many programs leave the commas of a product unescaped.
        qualifiers[key] = [unquote(value) for value in ([values] if key == "product" else values.split(","))]
    qualifiers |= {key: [unquote(value)] for key, value in ((SOURCE, source), (SCORE, score)) if value != "."}
    if kind == "CDS" and phase in ("1", "2"):
        qualifiers["codon_start"] = [str(int(phase) + 1)]
    return SeqFeature(SimpleLocation(int(start) - 1, int(end), STRANDS[strand]), kind, qualifiers=qualifiers)


def _joined(parts: list[Any]) -> Any:
    """The lines of one feature, in the direction of its translation."""
    if len(parts) == 1:
        return parts[0]
    if all(part.qualifiers.get("part", [""])[0].partition("/")[0].isdigit() for part in parts):
        parts.sort(key=lambda part: int(part.qualifiers["part"][0].partition("/")[0]))
    elif len(strands := {part.location.strand for part in parts}) == 1:
        parts.sort(key=lambda part: part.location.start, reverse=strands == {-1})
    parts[0].location = CompoundLocation([part.location for part in parts])
    parts[0].qualifiers.pop("part", None)
    return parts[0]


def read_features(lines: Iterable[str], path: str) -> dict[str, list[Any]]:
    """By contig. It reads no further than ##FASTA."""
    parsed: list[tuple[str, Any]] = []
    for number, line in enumerate(lines, 1):
        if line.startswith("##FASTA"):
            break
        if not line.startswith("#") and line.strip() and (parsed or "\t" in line):
            try:
                parsed.append((unquote(line.partition("\t")[0]), _feature(line.rstrip("\n").split("\t"))))
            except (ValueError, KeyError) as error:
                raise PlmdbError(
                    f"{path}: line {number} is not nine columns of GFF3, with attributes like ID=x; "
                    "convert GTF with gffread"
                ) from error
    transcripts = {
        name for _, feature in parsed if feature.type in _TRANSCRIPTS for name in feature.qualifiers.get("ID", ())
    }
    groups = defaultdict(list)
    for number, (contig, feature) in enumerate(parsed):
        parents = feature.qualifiers.get("Parent", ()) if feature.type == "CDS" else ()
        spliced = [parent for parent in parents if parent in transcripts]
        for name in spliced or feature.qualifiers.get("ID", [number])[:1]:
            own = SeqFeature(feature.location, feature.type, qualifiers=dict(feature.qualifiers))
            groups[contig, feature.type, name].append(own)
    features = defaultdict(list)
    for (contig, _, _), parts in groups.items():
        features[contig].append(_joined(parts))
    return features
