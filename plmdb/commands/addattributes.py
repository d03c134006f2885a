import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import closing

from plmdb.db import attributes
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.attributes import read_attributes
from plmdb.readers.identifiers import match_table
from plmdb.readers.text import to_bytes, to_text
from plmdb.storage.digests import file_digest, fingerprint
from plmdb.storage.layer import is_current
from plmdb.storage.scratch import scratch_table

log = logging.getLogger(__name__)


def addattributes(database: StrPath, table: StrPath) -> None:
    """Attach a table of ids and attributes, in place of any earlier one. Several rows of one id are joined."""
    sequences = Sequences.open(database)
    identity = fingerprint(sequences.layer.fingerprint, file_digest(table))
    if is_current(database, attributes.ATTRIBUTES, identity):
        return
    rows = read_attributes(table)
    first, *titles = next(rows)
    if sequences.row(to_bytes(first)) is not None:
        raise PlmdbError(f"{table}: begins with the protein {first}; put a line of column names before it")
    names = [re.sub(r"\W+", "_", title).strip("_").lower() or f"column{i}" for i, title in enumerate(titles, 2)]
    if len(set(names)) < len(names):
        raise PlmdbError(f"{table}: two columns have the same name; rename one")
    with closing(
        scratch_table("given", "id, cells", ([to_bytes(name), to_bytes("\t".join(cells))] for name, *cells in rows))
    ) as given:
        unknown = match_table(given, "given", "id", map(sequences.id, range(len(sequences))))
        if not given.execute("SELECT 1 FROM given WHERE id_row NOT NULL").fetchone():
            raise PlmdbError(f"{table}: its first column names no protein of {database}; put the ids there")
        if unknown:
            log.warning("%s: %d ids match no protein: %s", table, *unknown)

        def each_protein() -> Iterator[list[str]]:
            found, done = (
                given.execute("SELECT id_row, cells FROM given WHERE id_row NOT NULL ORDER BY id_row, rowid"),
                0,
            )
            for row, lines in itertools.groupby(found, lambda line: line[0]):
                columns = zip(*(to_text(cells).split("\t") for _, cells in lines), strict=True)
                yield from itertools.repeat([], row - done)
                yield ["; ".join(filter(None, dict.fromkeys(column))) for column in columns]
                done = row + 1
            yield from itertools.repeat([], len(sequences) - done)

        attributes.write_attributes(sequences, identity, names, each_protein())
    log.info("%s: --format-output can now show %s", database, ", ".join(f"t:{name}" for name in names))
