"""Copy records, domains, attributes and coordinates from one database to another."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.db import domains
from plmdb.db.attributes import Attributes, write_attributes
from plmdb.db.coordinates import NO_POINTS, Coordinates, Points
from plmdb.db.domains import Domain
from plmdb.db.sequences import Sequences, SequenceWriter
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import is_current
from plmdb.storage.writer import commit, draft_layer

log = logging.getLogger(__name__)

Selection = tuple[Sequences, NDArray[np.int64] | range]
_BATCH = 10_000


def copy_records(parts: Sequence[Selection], writer: SequenceWriter) -> None:
    keyed, shift = all("keys" in source.layer.arrays for source, _ in parts), 0
    for source, rows in parts:
        names = source.source_names
        for run in chunks(range(len(rows)), _BATCH):
            some = np.asarray(rows[run.start : run.stop])
            files = source.source_of(some)
            for number in np.unique(files).tolist():
                name, batch = names[number], some[files == number].tolist()
                keys = [int(key) + shift for key in source.layer["keys"][batch]] if keyed else []
                ids, headers, residues = (
                    [get(row) for row in batch] for get in (source.id, source.header, source.__getitem__)
                )
                writer.add(name, ids, headers, residues, keys)
        shift += int(source.layer["keys"][-1]) + 1 if keyed else 0


def _same_protein(source: Sequences, name: bytes, digest: bytes) -> int | None:
    row = source.row(name)
    if row is None or source.digests[row] == digest:
        return row
    # In a database from MMseqs2, ids need not be unique.
    return next((row for row in source.identical(digest).tolist() if source.id(row) == name), None)


def copy_domains(annotated: Sequence[tuple[Sequences, domains.Domains]], made: Sequences, is_partial: bool) -> None:
    identity = fingerprint(made.layer.fingerprint, [stored.layer.fingerprint for _, stored in annotated])
    if not annotated or is_current(made.layer.database, domains.NAME, identity):
        return
    if is_partial:
        log.warning("%s: only some inputs had domains; run plmdb pfamannotate for the rest", made.layer.database)

    def domains_of(row: int) -> list[Domain]:
        for source, stored in reversed(annotated):
            if (same := _same_protein(source, made.id(row), made.digests[row])) is not None and (found := stored[same]):
                return found
        return []

    with draft_layer(made.layer.database, domains.NAME) as draft:
        writer = domains.DomainWriter(draft)
        for rows in chunks(range(len(made)), _BATCH):
            writer.add(list(map(domains_of, rows)))
        writer.finish()
        commit(draft, identity, sequences=made.layer.fingerprint, sources=[])


def with_attributes(sources: Iterable[Sequences], name: str) -> list[tuple[Sequences, Attributes]]:
    return [(source, stored) for source in sources if (stored := Attributes.find(source, name))]


def copied_attributes(attached: Sequence[tuple[Sequences, Attributes]], made: Sequences, row: int) -> dict[str, str]:
    found: dict[str, str] = {}
    for source, stored in attached:
        if (same := _same_protein(source, made.id(row), made.digests[row])) is not None:
            found |= {name: cell for name, cell in stored[same].items() if cell}
    return found


def copy_attributes(attached: Sequence[tuple[Sequences, Attributes]], made: Sequences) -> None:
    """Of layers with one name."""
    if attached:
        names = list(dict.fromkeys(name for _, stored in attached for name in stored.names))
        identity = fingerprint(made.layer.fingerprint, [stored.layer.fingerprint for _, stored in attached])
        rows = (copied_attributes(attached, made, row) for row in range(len(made)))
        write_attributes(
            made, identity, names, ([row.get(name, "") for name in names] for row in rows), attached[0][1].layer.name
        )


def with_coordinates(sources: Iterable[Sequences]) -> list[tuple[Sequences, Coordinates]]:
    return [(source, stored) for source in sources if (stored := Coordinates.find(source))]


def copied_points(attached: Sequence[tuple[Sequences, Coordinates]], made: Sequences, row: int) -> Points:
    for source, stored in reversed(attached):
        if (same := _same_protein(source, made.id(row), made.digests[row])) is not None and len(stored[same]):
            return stored[same]
    return NO_POINTS
