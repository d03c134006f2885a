import logging
from pathlib import Path

from plmdb.db.layer import StrPath, own_layers
from plmdb.db.writer import remove_layer

log = logging.getLogger(__name__)


def rmdb(database: StrPath) -> None:
    """Delete a database or a result. Files that plmdb did not write stay."""
    drafts = [draft.name[1:].removesuffix(".draft") for draft in Path(database).glob(".*.draft")]
    locked = [name for name in drafts if Path(database, f".{name}.lock").exists()]
    for name in dict.fromkeys([*locked, *own_layers(database)]):
        remove_layer(database, name)
    if any(Path(database).iterdir()):
        log.warning("%s: kept, as it holds files that plmdb did not write", database)
    elif not Path(database).is_symlink():
        Path(database).rmdir()
