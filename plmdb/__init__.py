"""Find remote protein homologs with protein language models. Each command is a function here."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from plmdb.errors import PlmdbError, UsageError

if TYPE_CHECKING:
    from plmdb.api.database import Database
    from plmdb.api.searcher import HitTable, Searcher
    from plmdb.commands.addattributes import addattributes
    from plmdb.commands.addcoordinates import addcoordinates
    from plmdb.commands.align import align
    from plmdb.commands.calibrate import calibrate
    from plmdb.commands.checkdb import checkdb
    from plmdb.commands.cluster import cluster
    from plmdb.commands.concatdbs import concatdbs
    from plmdb.commands.convert2fasta import convert2fasta
    from plmdb.commands.convert2mmseqs import convert2mmseqs
    from plmdb.commands.convertalis import convertalis
    from plmdb.commands.createdb import createdb
    from plmdb.commands.createindex import createindex
    from plmdb.commands.createsubdb import createsubdb
    from plmdb.commands.createtsv import createtsv
    from plmdb.commands.databases import databases
    from plmdb.commands.dbinfo import dbinfo
    from plmdb.commands.distil import distil
    from plmdb.commands.easy_annotate import easy_annotate
    from plmdb.commands.easy_cluster import easy_cluster
    from plmdb.commands.easy_linclust import easy_linclust
    from plmdb.commands.easy_rbh import easy_rbh
    from plmdb.commands.easy_search import easy_search
    from plmdb.commands.embeddb import embeddb
    from plmdb.commands.filterdb import filterdb
    from plmdb.commands.linclust import linclust
    from plmdb.commands.lndb import lndb
    from plmdb.commands.mergedbs import mergedbs
    from plmdb.commands.pfamannotate import pfamannotate
    from plmdb.commands.predict import predict
    from plmdb.commands.prefilter import prefilter
    from plmdb.commands.rmdb import rmdb
    from plmdb.commands.search import search
    from plmdb.commands.serve import serve
    from plmdb.commands.swapresults import swapresults
    from plmdb.commands.touchdb import touchdb
    from plmdb.commands.trainpredictor import trainpredictor
    from plmdb.commands.version import version
    from plmdb.commands.view import view

__version__ = "0.2.0"
__all__ = [
    "Database",
    "HitTable",
    "PlmdbError",
    "Searcher",
    "UsageError",
    "addattributes",
    "addcoordinates",
    "align",
    "calibrate",
    "checkdb",
    "cluster",
    "concatdbs",
    "convert2fasta",
    "convert2mmseqs",
    "convertalis",
    "createdb",
    "createindex",
    "createsubdb",
    "createtsv",
    "databases",
    "dbinfo",
    "distil",
    "easy_annotate",
    "easy_cluster",
    "easy_linclust",
    "easy_rbh",
    "easy_search",
    "embeddb",
    "filterdb",
    "linclust",
    "lndb",
    "mergedbs",
    "pfamannotate",
    "predict",
    "prefilter",
    "rmdb",
    "search",
    "serve",
    "swapresults",
    "touchdb",
    "trainpredictor",
    "version",
    "view",
]
_CLASSES = {"Database": "api.database", "HitTable": "api.searcher", "Searcher": "api.searcher"}


def __getattr__(name: str) -> Any:
    """Commands are imported on first use, so that --help loads neither numpy nor Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'plmdb' has no attribute {name!r}")
    if sys.platform == "win32":
        raise PlmdbError("plmdb needs Linux or macOS; on Windows, install it inside WSL (wsl --install)")
    return getattr(importlib.import_module(f"plmdb.{_CLASSES.get(name, f'commands.{name}')}"), name)
