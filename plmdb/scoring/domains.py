"""Pfam domains, and pfam_scan.pl's rule for those that overlap."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Domain(NamedTuple):
    """Positions are 1-based and inclusive, and 0 where the source gives none."""

    family: str
    start: int = 0
    end: int = 0
    clan: str = ""
    name: str = ""
    bits: float = math.nan
    evalue: float = math.nan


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
