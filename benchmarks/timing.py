"""Clocks, and two yardsticks for the kernels."""

import os
import re
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numba
import numpy as np

import plmdb
from benchmarks.common import on_threads
from plmdb.kernels.products import ROWS, aligned_zeros, product_operand_columns
from plmdb.kernels.simd import LANES
from plmdb.parallel import usable_cores

THREADS = usable_cores()


def seconds(function, *args, repeats=2):
    """The best of a few runs, as many for a peer as for us, so neither pays for compiling or a cold disk."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - started)
    return min(times)


def process(*words, fresh=None, repeats=2):
    """Seconds and peak megabytes of a program. `fresh` removes its last output, or it would skip the work."""
    runs = []
    for _ in range(repeats):
        if fresh:
            fresh()
        started = time.perf_counter()
        # GNU time starts the program from a small process; forked from this one, it would inherit our peak.
        done = subprocess.run(
            ["time", "-f", "%M", *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        runs.append((round(time.perf_counter() - started, 2), int(done.stderr.split()[-1]) // 1024))
    return dict(zip(("seconds", "peak_mb"), min(runs), strict=True))


def both_ways(command, *paths, output=None, repeats=2, **options):
    """Time one of our commands through the command line and through the Python API."""

    def fresh():
        if output:
            shutil.rmtree(output, ignore_errors=True)

    flags = [word for name, value in options.items() for word in ("-e" if name == "evalue" else f"--{name}", value)]
    cli = process(sys.executable, "-m", "plmdb", command, *paths, *flags, "-v", 1, fresh=fresh, repeats=repeats)
    fresh()
    api = seconds(lambda: getattr(plmdb, command.replace("-", "_"))(*paths, **options), repeats=1)
    return {"cli": cli, "api_seconds": round(api, 2)}


@numba.njit(nogil=True, _nrt=False)
def _multiply_in_cache(out, columns, rows, steps, rounds):
    for _ in range(rounds):
        product_operand_columns(out, 0, columns, 0, rows, 0, 1, ROWS, steps, 0)


@cache
def cached_product_rate():
    """Multiply-adds a second of our own int8 product on all threads, with everything in the first-level cache."""
    steps, rounds = 128, 200_000

    def multiply(_):
        _multiply_in_cache(*(aligned_zeros(steps * LANES, np.int32) for _ in range(3)), steps, rounds)

    best = seconds(lambda: on_threads(multiply, range(THREADS), THREADS), repeats=5)
    return THREADS * rounds * steps * ROWS * LANES * 4 / best


@cache
def numpy_bandwidth():
    """Bytes read a second on all threads."""
    blocks = [np.ones(2**25, np.int64) for _ in range(THREADS)]
    return THREADS * 2**28 / seconds(lambda: on_threads(np.max, blocks, THREADS), repeats=4)


def held_to_avx2():
    return os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


def command(*words):
    """Seconds and own memory of one of our commands. Mapped files are the system's cache, and do not count."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "plmdb", *map(str, words), "-v", "1"]) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))))
            time.sleep(0.005)
    assert child.returncode == 0, words
    return {"seconds": round(time.perf_counter() - started, 2), "own_mb": peak >> 10}
