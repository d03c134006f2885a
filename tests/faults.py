"""Run a command in a process that is made to fail, and describe what a folder holds."""

import json
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

import xxhash

from plmdb.cli.main import main
from plmdb.cli.table import COMMANDS
from plmdb.storage import checked
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import BLOCK_SUMS

CRASHED = 99
_THREADED = {command.name for command in COMMANDS if any("--threads" in own.names for own in command.resources)}
_lines = multiprocessing.get_context("fork").Value("q", lock=False)


def _trace(stop_at, fault):
    def on_line(frame, event, _):
        _lines.value += event == "line"
        if _lines.value == stop_at:
            _lines.value += 1
            os.kill(os.getpid(), fault)
        return on_line

    writers = ("writer.py", "draft.py", "jobs.py", "atomic.py", "locks.py", "writers/files.py", "lndb.py")
    return lambda frame, *_: on_line if frame.f_code.co_filename.endswith(writers) else None


def _child(words, stop_at, fault, room):
    _lines.value, sys.stderr = 0, open(os.devnull, "w")  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(60)
    if room is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    if stop_at is not None:
        sys.settrace(_trace(stop_at, fault))
    try:
        os._exit(main([*words, *["--threads", "1"] * (words[0] in _THREADED)]))
    except BaseException:
        sys.stderr = sys.__stderr__
        sys.excepthook(*sys.exc_info())
        os._exit(CRASHED)


def forked(command, stop_at=None, fault=signal.SIGKILL, room=None):
    """The exit status. `fault` comes at the line `stop_at` of the writing code; no file may outgrow `room` bytes."""
    process = multiprocessing.get_context("fork").Process(target=_child, args=(command.split(), stop_at, fault, room))
    process.start()
    process.join()
    return process.exitcode


def lines_run():
    """By the last command that was given a `stop_at`."""
    return _lines.value


def contents(folder="."):
    """The checksums of each finished layer and of each plain file. Parts, segments and candidates are only a means."""
    found = {}
    for path in Path(folder).rglob("*"):
        is_in_a_layer = any("." in part for part in path.relative_to(folder).parts[:-1])
        if path.is_file() and not (is_in_a_layer or path.name.startswith((".", "part-", "segments-", "candidates-"))):
            content = path.read_bytes()
            found[str(path.relative_to(folder))] = json.loads(content)["files"] if path.suffix == ".json" else content
    return found


def sign(path, manifest, folder):
    """Write a manifest whose checksums are right for whatever its files now hold, as a forger would."""
    files = manifest.get("files")
    for name in sorted(files, key=len) if isinstance(files, dict) else ():
        if (folder / name).exists() and isinstance(files[name], dict):
            data = (folder / name).read_bytes()
            files[name]["xxh128"] = xxhash.xxh3_128_hexdigest(data)
            if name + BLOCK_SUMS in files:
                blocks = (data[at : at + checked.BLOCK] for at in range(0, len(data), checked.BLOCK))
                (folder / (name + BLOCK_SUMS)).write_bytes(b"".join(xxhash.xxh3_64_digest(b)[::-1] for b in blocks))
    manifest.pop("xxh128", None)
    path.write_text(json.dumps(manifest | {"xxh128": fingerprint(manifest)}))
