"""What a protein's header says: its product, and where its gene lies."""

import re
from typing import NamedTuple

_LOCUS = re.compile(r"\[contig=(\S+)\] \[strand=([+-])\] \[start=(\d+)\] \[end=(\d+)\](?: \[locus_tag=(\S+)\])?$")
_PRODIGAL = re.compile(r"(\S+)_\d+ # (\d+) # (\d+) # (-?)1 # ")
_AROUND_A_PRODUCT = re.compile(
    r"^(MULTISPECIES: |RecName: Full=|mol:protein length:\d+ +|# \d+ # .*)"  # NCBI, the PDB, Prodigal
    r"|(^| )(OS=|n=\d+ Tax=|\[\w+=).*|; (AltName|Short|Flags)\b.*| \[[A-Z][^\]]* [^\]]*\]$"
)


class Locus(NamedTuple):
    """Positions count from 1, and include both ends."""

    contig: str
    strand: str
    start: int
    end: int
    tag: str = ""

    def __str__(self) -> str:
        text = f"[contig={self.contig}] [strand={self.strand}] [start={self.start}] [end={self.end}]"
        return f"{text} [locus_tag={self.tag}]" if self.tag else text


def locus_in(header: str) -> Locus | None:
    if found := _LOCUS.search(header):
        return Locus(found[1], found[2], int(found[3]), int(found[4]), found[5] or "")
    if found := _PRODIGAL.match(header):
        return Locus(found[1], found[4] or "+", int(found[2]), int(found[3]))
    return None


def product_in(header: str) -> str:
    description = " ".join(header.split()[1:])
    if description.count("~~~") >= 2:  # Prokka's: EC number, gene, product
        return description.split("~~~")[2].strip()
    if found := _LOCUS.search(description):
        return description[: found.start()].strip()
    if found := re.search(r"\[protein=(.*?)\](?: \[|$)", description):
        return found[1]
    return _AROUND_A_PRODUCT.sub("", description).strip()
