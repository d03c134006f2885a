"""The errors that plmdb expects. Each message is one line: the file, the record, the remedy."""

import importlib
from typing import Any


class PlmdbError(Exception):
    """Something is wrong with the data."""

    exit_status = 1


class UsageError(PlmdbError):
    """The options contradict each other or are out of range."""

    exit_status = 2


def require(module: str, extra: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise PlmdbError(f"this needs {error.name}; in plmdb's source folder, run: pip install '.[{extra}]'") from error


def require_genomes() -> None:
    for module in ("Bio", "pyrodigal", "pyrodigal_gv"):
        require(module, "genomes")
