"""The proteins of a genome's records."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from Bio.Data import CodonTable
from Bio.Seq import Seq

from plmdb.errors import PlmdbError
from plmdb.readers.fasta import clean_sequence
from plmdb.readers.headers import Locus
from plmdb.readers.text import to_bytes

USUAL_TABLE = 11
UNTRANSLATABLE = ValueError, KeyError, IndexError, CodonTable.TranslationError
_RECODED = re.compile(r"pos:\D*(\d+)\.\.(\d+)\)?,aa:(Sec|Pyl)")


def qualifier(feature: Any, name: str) -> str:
    return " ".join(feature.qualifiers.get(name, [""])[0].split())


class Gene(NamedTuple):
    name: str
    locus: Locus
    product: str
    protein: bytes
    feature: Any

    @property
    def header(self) -> bytes:
        return to_bytes(" ".join(filter(None, [self.name, self.product, str(self.locus)])))


def translated(record: Any, feature: Any, table_number: int = USUAL_TABLE) -> str:
    """Raises one of UNTRANSLATABLE."""
    table, location = (
        CodonTable.ambiguous_dna_by_id[int(qualifier(feature, "transl_table") or table_number)],
        feature.location,
    )
    # GFF3 lets a gene that crosses the origin run on past the end.
    circle = record.seq + record.seq if location.end > len(record) >= location.start else record.seq
    if len(bases := location.extract(circle)) != len(location):
        raise ValueError("it lies outside its contig")
    skipped = int(qualifier(feature, "codon_start") or 1) - 1
    bases = str(bases)[skipped : len(bases) - (len(bases) - skipped) % 3]
    letters = list(str(Seq(bases).translate(table)))
    first = location.parts[0]
    is_cut = "<" in str(first) if first.strand != -1 else ">" in str(first)
    is_cut |= ("end_range" if first.strand == -1 else "start_range") in feature.qualifiers
    if bases[:3] in table.start_codons and not (skipped or is_cut):
        letters[0] = "M"
    for *ends, residue in _RECODED.findall(",".join(feature.qualifiers.get("transl_except", ()))):
        letters[(list(location).index(int(ends[0]) - 1) - skipped) // 3] = "U" if residue == "Sec" else "O"
    return "".join(letters)


class GeneReader:
    """Gives every gene a name of its own: its locus tag if it has one, with .2 and so on for further proteins."""

    def __init__(self, table: int | None, notes: Counter[str]) -> None:
        self._table, self._notes, self._names = table or USUAL_TABLE, notes, Counter[str]()

    def _named(self, wanted: str) -> str:
        name = wanted = "_".join(wanted.split())
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}.{self._names[wanted]}"
        self._names[name] = 1
        return name

    def __call__(self, record: Any, path: str) -> Iterator[Gene]:
        for number, feature in enumerate((feature for feature in record.features if feature.type == "CDS"), 1):
            text, location = qualifier(feature, "translation"), feature.location
            if not text and feature.qualifiers.keys() & {"pseudo", "pseudogene"}:
                self._notes["left out as pseudogenes"] += 1
                continue
            tag = "_".join(qualifier(feature, "locus_tag").split())
            name = self._named(
                tag or qualifier(feature, "protein_id") or qualifier(feature, "ID") or f"{record.id}_{number}"
            )
            try:
                if location is None:
                    raise ValueError("its location cannot be read")
                text = text or translated(record, feature, self._table)
            except UNTRANSLATABLE as error:
                raise PlmdbError(f"{path}: gene {name} cannot be translated ({error}); mend or remove it") from error
            if protein := clean_sequence(to_bytes(text.upper()), f"{path}: gene {name}", self._notes):
                locus = Locus(
                    record.id,
                    "-" if location.parts[0].strand == -1 else "+",
                    int(location.start) + 1,
                    int(location.end),
                    tag,
                )
                yield Gene(name, locus, qualifier(feature, "product"), protein, feature)
            else:
                self._notes["left out as empty"] += 1
