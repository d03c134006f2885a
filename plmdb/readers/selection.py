"""The proteins that a user lists. The list may be larger than memory."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from plmdb import batching
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.readers.identifiers import match_table, some_of
from plmdb.storage.scratch import Spool, scratch_table, spooled, zeros

_ABSENT = -1


def _rows_by_id(sequences: Sequences, names: list[bytes]) -> NDArray[np.int64]:
    return np.array([_ABSENT if row is None else row for row in map(sequences.row, names)], np.int64)


def _rows_by_key(sequences: Sequences, names: list[bytes]) -> NDArray[np.int64]:
    if others := [name for name in names if not name.isdigit() or len(name) > 11]:
        raise PlmdbError(f"{some_of(others)}: keys are numbers; for ids, add --id-mode 1")
    numbers = np.array(names, np.int64)
    if (keys := sequences.layer.arrays.get("keys")) is None:
        return np.where(numbers < len(sequences), numbers, _ABSENT)
    rows = keys.searchsorted(numbers.astype(keys.dtype)).clip(max=len(keys) - 1)
    return np.where(keys[rows] == numbers, rows, _ABSENT)


def _rows_by_unambiguous_key(sequences: Sequences, names: list[bytes]) -> NDArray[np.int64]:
    by_key, by_id = _rows_by_key(sequences, names), _rows_by_id(sequences, names)
    if ambiguous := [names[place] for place in np.flatnonzero((by_id != _ABSENT) & (by_id != by_key)).tolist()]:
        raise PlmdbError(
            f"{sequences.layer.database}: has proteins with the ids {some_of(ambiguous)}, but other keys; "
            "add --id-mode 1 for ids, or --id-mode 0 for keys"
        )
    return by_key


def find_rows(sequences: Sequences, names: Iterable[bytes], id_mode: int | None) -> NDArray[np.int64]:
    """By id, or with `id_mode` 0 by key: MMseqs2's if the database came from it, and otherwise the row.

    With None, by key if none of them could be meant as an id.
    """
    spool, look_up = Spool(np.int64, None), {None: _rows_by_unambiguous_key, 0: _rows_by_key}.get(id_mode, _rows_by_id)

    def absent() -> Iterator[tuple[int, bytes]]:
        for batch in batching.batched(names, lambda _: 1, batching.ROWS_AT_ONCE):
            found = look_up(sequences, batch)
            yield from ((spool.rows + place, batch[place]) for place in np.flatnonzero(found == _ABSENT).tolist())
            spool.append(found)

    with closing(scratch_table("absent", "place, id", absent())) as table:
        rows = spool.finish()
        if not table.execute("SELECT 1 FROM absent").fetchone():
            return rows
        # No key is another name for a protein.
        if unknown := match_table(table, "absent", "id", map(sequences.id, range(len(sequences) if id_mode else 0))):
            raise PlmdbError(
                f"{sequences.layer.database}: lacks {unknown.total} of the listed proteins: {unknown.examples}"
            )
        for place, row in table.execute("SELECT place, id_row FROM absent"):
            rows[place] = row
    return rows


def distinct_rows(sequences: Sequences, names: Iterable[bytes], id_mode: int | None) -> NDArray[np.int64]:
    """Like `find_rows`, but rising."""
    is_listed = zeros((len(sequences),), bool)
    is_listed[find_rows(sequences, names, id_mode)] = True
    runs = batching.chunks(range(len(sequences)))
    return spooled((np.flatnonzero(is_listed[run.start : run.stop]) + run.start for run in runs), np.int64, None)
