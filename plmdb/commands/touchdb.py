from plmdb.options import StrPath
from plmdb.storage.layer import open_layer, own_layers


def touchdb(database: StrPath) -> None:
    """Read a database into the page cache, where all processes share one copy of it."""
    for name in own_layers(database):
        open_layer(database, name).touch()
