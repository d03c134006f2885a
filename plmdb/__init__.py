"""Find remote protein homologs with protein language models. Each command is a function here."""

import importlib
from typing import TYPE_CHECKING, Any

from plmdb.errors import PlmdbError, UsageError

if TYPE_CHECKING:
    from plmdb.commands.align import align
    from plmdb.commands.calibrate import calibrate
    from plmdb.commands.convertalis import convertalis
    from plmdb.commands.createdb import createdb
    from plmdb.commands.easy_search import easy_search
    from plmdb.commands.embeddb import embeddb
    from plmdb.commands.pfamannotate import pfamannotate
    from plmdb.commands.predict import predict
    from plmdb.commands.prefilter import prefilter
    from plmdb.commands.search import search
    from plmdb.commands.trainpredictor import trainpredictor

__version__ = "0.1.0"
__all__ = [
    "PlmdbError",
    "UsageError",
    "align",
    "calibrate",
    "convertalis",
    "createdb",
    "easy_search",
    "embeddb",
    "pfamannotate",
    "predict",
    "prefilter",
    "search",
    "trainpredictor",
]


def __getattr__(name: str) -> Any:
    """Commands are imported on first use, so that --help loads neither numpy nor Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'plmdb' has no attribute {name!r}")
    return getattr(importlib.import_module(f"plmdb.commands.{name}"), name)
