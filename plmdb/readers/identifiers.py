"""Other programs' names for a protein."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from plmdb.storage.scratch import scratch_table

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


class Unmatched(NamedTuple):
    total: int
    examples: str


def match_table(connection: sqlite3.Connection, table: str, column: str, ids: Iterable[bytes]) -> Unmatched | None:
    """Add `{column}_row`: the row that each foreign id names exactly, or by accession where that is unambiguous."""
    connection.create_function("short_id", 1, short_id, deterministic=True)
    connection.executescript(f"""
        CREATE TABLE proteins (row INTEGER PRIMARY KEY, id, accession);
        CREATE TABLE foreign_ids (id PRIMARY KEY, accession, row) WITHOUT ROWID;
        INSERT INTO foreign_ids SELECT {column}, short_id({column}), NULL FROM {table} GROUP BY {column};
    """)
    connection.executemany(
        "INSERT INTO proteins VALUES (?, ?, ?)", ((i, name, short_id(name)) for i, name in enumerate(ids))
    )
    # One side must be the bare accession: pdb|1ABC|A is not pdb|1ABC|B. No row is taken twice.
    connection.executescript(f"""
        CREATE INDEX by_accession ON proteins (accession, id);
        UPDATE foreign_ids AS f SET row = (SELECT max(row) FROM proteins WHERE (accession, id) = (f.accession, f.id));
        CREATE INDEX foreign_by_accession ON foreign_ids (accession, row);
        CREATE TABLE guesses (id PRIMARY KEY, row) WITHOUT ROWID;
        INSERT INTO guesses SELECT min(f.id), o.row FROM foreign_ids AS f JOIN proteins AS o USING (accession)
            WHERE f.row IS NULL AND f.accession IN (f.id, o.id)
            AND NOT EXISTS (SELECT 1 FROM proteins WHERE accession = f.accession AND row != o.row)
            AND NOT EXISTS (SELECT 1 FROM foreign_ids WHERE accession = f.accession AND row = o.row)
            GROUP BY o.row;
        UPDATE foreign_ids AS f SET row = (SELECT row FROM guesses WHERE id = f.id) WHERE row IS NULL;
        ALTER TABLE {table} ADD {column}_row;
        UPDATE {table} AS t SET {column}_row = (SELECT row FROM foreign_ids WHERE id = t.{column});
    """)
    ((total,),) = connection.execute("SELECT count(*) FROM foreign_ids WHERE row IS NULL")
    examples = some_of(
        name for (name,) in connection.execute("SELECT id FROM foreign_ids WHERE row IS NULL ORDER BY id LIMIT 6")
    )
    connection.executescript("DROP TABLE proteins; DROP TABLE foreign_ids; DROP TABLE guesses")
    return Unmatched(total, examples) if total else None


def match_ids(ids: Iterable[bytes], foreign: Iterable[bytes]) -> dict[bytes, int]:
    """The row of each foreign id that names one."""
    with closing(scratch_table("names", "id", ([name] for name in foreign))) as connection:
        match_table(connection, "names", "id", ids)
        return dict(connection.execute("SELECT id, id_row FROM names WHERE id_row NOT NULL ORDER BY id_row"))


def some_of(names: Iterable[bytes], limit: int = 5) -> str:
    listed = sorted(names)
    return b", ".join(listed[:limit]).decode(errors="replace") + (", ..." if len(listed) > limit else "")
