"""The entry point: run a command, and turn an expected error into one line."""

import logging
import os
import resource
import sqlite3
import sys
import time
from collections.abc import Sequence

import plmdb
from plmdb.cli.parser import parse
from plmdb.errors import PlmdbError

log = logging.getLogger("plmdb")
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(argv: Sequence[str] | None = None) -> int:
    started, debug, level = time.monotonic(), False, log.level
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or loading numpy starts a thread on every core
    handler = logging.StreamHandler()
    log.addHandler(handler)
    try:
        command, arguments = parse(list(sys.argv[1:] if argv is None else argv))
        debug = arguments.pop("debug", False)
        log.setLevel(_LEVELS[arguments.pop("verbosity", 3)])
        getattr(plmdb, command.name.replace("-", "_"))(**arguments)
        if time.monotonic() - started > 0.5:
            seconds, peak = time.monotonic() - started, _peak_megabytes()
            log.info("Done in %.1f s, with %.0f MB at the peak, mapped files included", seconds, peak)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
        return 141
    except KeyboardInterrupt:
        return 130
    except (PlmdbError, OSError, sqlite3.OperationalError) as error:
        is_about_a_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if is_about_a_file else str(error)  # type: ignore[union-attr]
        log.error("plmdb: error: %s", " ".join(message.splitlines()), exc_info=debug)
        return getattr(error, "exit_status", 1)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0
