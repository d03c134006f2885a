from plmdb.db.layer import StrPath, open_layer, own_layers


def touchdb(database: StrPath) -> None:
    """Read a database into the page cache, where all processes share one copy of it."""
    for name in own_layers(database):
        open_layer(database, name).touch()
