import logging

from plmdb.db.layer import StrPath, open_layer, own_layers

log = logging.getLogger(__name__)


def checkdb(database: StrPath) -> None:
    """Verify every checksum of a database or a result."""
    for name in own_layers(database):
        open_layer(database, name).verify()
        log.info("%s: %s is intact", database, name)
