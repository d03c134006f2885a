from plmdb import __version__


def version() -> None:
    """Print plmdb's version."""
    print(__version__)
