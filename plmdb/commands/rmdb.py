import logging
from pathlib import Path

from plmdb.options import StrPath
from plmdb.storage.layer import own_layers
from plmdb.storage.locks import holds_only_locks, remove_with_locks
from plmdb.storage.writer import drafts, remove_layer

log = logging.getLogger(__name__)


def rmdb(database: StrPath) -> None:
    """Delete a database or a result. Files that plmdb did not write stay."""
    folder, begun = Path(database), drafts(database)
    for name in dict.fromkeys([*begun, *own_layers(database, may_be_empty=bool(begun) or holds_only_locks(folder))]):
        remove_layer(database, name)
    if holds_only_locks(folder):
        remove_with_locks(folder)
    else:
        log.warning("%s: kept, as it holds files that plmdb did not write", database)
