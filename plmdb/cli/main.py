"""The entry point: run a command, and turn an expected error into one line."""

import logging
import os
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

import plmdb
from plmdb.cache import ensure_temporary_folder
from plmdb.cli.parser import parse
from plmdb.errors import PlmdbError

log = logging.getLogger("plmdb")
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO)


def _peak_megabytes() -> float:
    import resource  # Windows lacks it, and must get as far as the advice to use WSL

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that scratch files are removed. Its argument is the signal's number."""


def _terminate(number: int, _frame: object) -> NoReturn:
    raise _Terminated(number)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            # nohup has one ignored, and only the main thread may catch any.
            if signal.getsignal(number) == signal.SIG_DFL and threading.current_thread() is threading.main_thread():
                handlers.callback(signal.signal, number, signal.signal(number, _terminate))
        yield


def _output_folders(arguments: dict[str, Any]) -> list[Path]:
    tmp, outputs = arguments.get("tmp"), [arguments.get("output"), arguments.get("database")]
    return ([Path(tmp)] if tmp else []) + [Path(path).parent for path in outputs if path]


def main(argv: Sequence[str] | None = None) -> int:
    started, debug, level = time.monotonic(), False, log.level
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or loading numpy starts a thread on every core
    handler = logging.StreamHandler()
    log.addHandler(handler)
    try:
        command, arguments = parse(list(sys.argv[1:] if argv is None else argv))
        debug = arguments.pop("debug", False)
        log.setLevel(_LEVELS[arguments.pop("verbosity", 3)])
        function = getattr(plmdb, command.name.replace("-", "_"))
        ensure_temporary_folder(_output_folders(arguments))
        with _unwinding_on_signals():
            function(**arguments)
        if time.monotonic() - started > 0.5:
            seconds, peak = time.monotonic() - started, _peak_megabytes()
            log.info("Done in %.1f s, with %.0f MB at the peak, mapped files included", seconds, peak)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
        return 141
    except _Terminated as stop:
        return 128 + int(stop.args[0])
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        log.error("plmdb: error: out of memory; use fewer --threads, or raise the job's limit", exc_info=debug)
        return 1
    except (PlmdbError, OSError, sqlite3.OperationalError) as error:
        is_about_a_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if is_about_a_file else str(error)  # type: ignore[union-attr]
        log.error("plmdb: error: %s", " ".join(message.splitlines()), exc_info=debug)
        return getattr(error, "exit_status", 1)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0
