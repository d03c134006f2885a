"""Other programs' names for a protein."""

from collections.abc import Iterable

_FIELD = dict.fromkeys([b"sp", b"tr", b"gb", b"ref", b"pdb", b"bbs", b"lcl", b"cl"], 1)
_FIELD |= {b"gnl": 2, b"pat": 2, b"gi": 3, b"pir": 2, b"prf": 2}


def short_id(identifier: bytes) -> bytes:
    """MMseqs2's shortened id, which for UniProt is the accession. Never empty."""
    word = identifier.removeprefix(b"consensus_")
    fields = word.split(b"|")
    place = _FIELD.get(fields[0], 0)
    if not place or place >= len(fields) or (fields[0] in (b"pir", b"prf") and fields[1]):
        return word or identifier
    return fields[place] or word


def match_ids(own: Iterable[bytes], foreign: Iterable[bytes]) -> dict[bytes, int]:
    """The row of each foreign id that names one: exactly, or by accession where that is unambiguous."""
    wanted = set(foreign)
    accessions = {short_id(name) for name in wanted}
    exact: dict[bytes, int] = {}
    by_accession: dict[bytes, list[tuple[int, bytes]]] = {}
    for row, name in enumerate(own):
        if name in wanted:
            exact[name] = row
        if (accession := short_id(name)) in accessions:
            by_accession.setdefault(accession, []).append((row, name))
    taken = set(exact.values())
    for name in sorted(wanted - exact.keys()):
        accession = short_id(name)
        (row, own_name), *others = by_accession.get(accession, [(-1, b"")])
        # One side must be the bare accession: pdb|1ABC|A is not pdb|1ABC|B.
        if row >= 0 and not others and row not in taken and accession in (name, own_name):
            exact[name] = row
            taken.add(row)
    return exact


def some_of(names: Iterable[bytes], limit: int = 5) -> str:
    listed = sorted(names)
    return b", ".join(listed[:limit]).decode(errors="replace") + (", ..." if len(listed) > limit else "")
