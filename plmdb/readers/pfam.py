"""Read Pfam's own files."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from plmdb.db.domains import Domain
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.text import read_text


@dataclass
class Families:
    """What Pfam says about its families, by accession without version."""

    names: dict[str, str] = field(default_factory=dict)
    clans: dict[str, str] = field(default_factory=dict)
    thresholds: dict[str, tuple[float, float]] = field(default_factory=dict)  # sequence, domain
    nested: set[frozenset[str]] | None = None  # pairs of names; None if the source cannot tell

    def described(self, domain: Domain) -> Domain:
        if domain.family not in self.names:
            return domain
        return domain._replace(clan=self.clans.get(domain.family, ""), name=self.names[domain.family])

    def _compete(self, a: Domain, b: Domain) -> bool:
        if not a.clan or a.clan != b.clan or a.start > b.end or b.start > a.end:
            return False
        if self.nested is not None:
            return frozenset((a.name, b.name)) not in self.nested
        one_inside_the_other = (a.start - b.start) * (a.end - b.end) <= 0
        return a.family == b.family or not one_inside_the_other

    def without_overlaps(self, domains: Iterable[Domain]) -> list[Domain]:
        kept: list[Domain] = []
        for domain in sorted(domains, key=lambda d: (d.evalue, -d.bits, d.start, d.family)):
            if not any(self._compete(domain, other) for other in kept):
                kept.append(domain)
        return kept


def bare(accession: str) -> str:
    return re.sub(r"^(PF\d+)\.\d+$", r"\1", accession)


def _read_dat(lines: Iterable[str]) -> Families:
    families, nested = Families(), set()
    for is_end, record in itertools.groupby(lines, lambda line: line.startswith("//")):
        tags = [line.split(None, 2)[1:] for line in record if line.startswith("#=GF") and len(line.split()) > 2]
        values = {tag: value.strip() for tag, value in tags}
        if is_end or not values:
            continue
        family = bare(values["AC"])
        families.names[family] = values["ID"]
        if "CL" in values:
            families.clans[family] = values["CL"]
        if "GA" in values:
            sequence, domain = map(float, values["GA"].replace(";", " ").split())
            families.thresholds[family] = sequence, domain
        nested |= {frozenset((values["ID"], value.strip(" ;\n"))) for tag, value in tags if tag == "NE"}
    families.nested = nested
    return families


def _read_clans_table(lines: Iterable[str]) -> Families:
    families = Families()
    for line in lines:
        family, *rest = (cell.strip(' "\n') for cell in line.split("\t"))
        if re.fullmatch(r"PF\d+(\.\d+)?", family):
            clan, _, families.names[bare(family)] = rest[:3]
            if clan.startswith("CL"):
                families.clans[bare(family)] = clan
    return families


def read_families(path: StrPath) -> Families:
    """From Pfam-A.hmm.dat or Pfam-A.clans.tsv."""
    with read_text(path) as file:
        head = list(itertools.islice(file, 50))
        reader = _read_dat if any(line.startswith("#=GF") for line in head) else _read_clans_table
        problem = PlmdbError(f"{path}: not a whole Pfam-A.hmm.dat or Pfam-A.clans.tsv; download one of them from Pfam")
        try:
            families = reader(itertools.chain(head, file))
        except (KeyError, ValueError) as error:
            raise problem from error
    if not families.names:
        raise problem
    return families
