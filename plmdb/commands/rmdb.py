import logging
from pathlib import Path

from plmdb.options import StrPath
from plmdb.storage.layer import own_layers
from plmdb.storage.writer import drafts, remove_layer

log = logging.getLogger(__name__)


def rmdb(database: StrPath) -> None:
    """Delete a database or a result. Files that plmdb did not write stay."""
    begun = drafts(database)
    for name in dict.fromkeys([*begun, *own_layers(database, may_be_empty=bool(begun))]):
        remove_layer(database, name)
    if any(Path(database).iterdir()):
        log.warning("%s: kept, as it holds files that plmdb did not write", database)
    elif not Path(database).is_symlink():
        Path(database).rmdir()
