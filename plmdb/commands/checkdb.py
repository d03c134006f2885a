import logging

from plmdb.db.kinds import open_all
from plmdb.db.layer import StrPath

log = logging.getLogger(__name__)


def checkdb(database: StrPath) -> None:
    """Verify every checksum of a database or a result, and that its values are possible."""
    for layer, _ in open_all(database):
        layer.verify()
        log.info("%s: %s is intact", database, layer.name)
