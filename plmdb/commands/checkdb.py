import logging

from plmdb.db.kinds import open_all
from plmdb.options import StrPath

log = logging.getLogger(__name__)


def checkdb(database: StrPath) -> None:
    """Verify every checksum of a database or a result, and that its values are possible."""
    for layer, opened in open_all(database):
        layer.verify()
        if layer.name == "sequences":
            opened.header(0)  # has the LMDB file walked
        log.info("%s: %s is intact", database, layer.name)
