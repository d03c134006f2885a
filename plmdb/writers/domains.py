"""The table of `pfamannotate --tsv`."""

from plmdb.db.domains import Domain
from plmdb.readers.text import to_bytes


def table_line(identifier: bytes, domain: Domain) -> bytes:
    cells = (*domain[:3], domain.clan or "-", domain.name or "-", f"{domain.bits:.1f}", f"{domain.evalue:.2g}")
    return identifier + to_bytes("".join(f"\t{cell}" for cell in cells) + "\n")
