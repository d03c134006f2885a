"""Containers, job schedulers and upgrades."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import pytest
from conftest import EXAMPLES, MODEL, ROOT
from packaging.requirements import Requirement

import plmdb
from plmdb.db.sequences import Sequences
from plmdb.encoders.networks import load_network
from plmdb.parallel import Workers, usable_cores

PLMDB = [sys.executable, "-m", "plmdb"]
KERNEL = """
from plmdb.kernels.called import constant
from plmdb.kernels.simd import kernel

@kernel
def scaled(value):
    return value * constant()
"""
CALLED = "from plmdb.kernels.simd import inline\n@inline\ndef constant():\n    return {}\n"
RUN_KERNEL = """
import sys
from plmdb.kernels.caller import scaled
print(*(scaled(eval(value)) for value in sys.argv[1:]), "compiled" if scaled.stats.cache_misses else "cached")
"""


@pytest.fixture
def run_kernel():
    """Starts a process on a copy of the package that has a kernel which calls into another file."""
    shutil.copytree(ROOT / "plmdb", "plmdb", ignore=shutil.ignore_patterns("__pycache__", "*.safetensors"))
    Path("plmdb/kernels/caller.py").write_text(KERNEL)
    Path("plmdb/kernels/called.py").write_text(CALLED.format(2))
    environment = os.environ | {"PLMDB_CACHE": "cache", "PYTHONPATH": "."}
    return lambda *values: subprocess.Popen(
        [sys.executable, "-B", "-c", RUN_KERNEL, *values], env=environment, stdout=subprocess.PIPE, text=True
    )


def printed(process):
    return process.communicate()[0].split()


def test_the_kernel_cache_survives_a_job_array_and_follows_every_kernel_file(run_kernel):
    together = [run_kernel("1"), run_kernel("1.25")]
    assert list(map(printed, together)) == [["2", "compiled"], ["2.5", "compiled"]]
    assert printed(run_kernel("1", "1.25")) == ["2", "2.5", "cached"]
    for entry in (entries := list(Path("cache").glob("*/*"))):
        os.truncate(entry, 100)
    assert len(entries) == 2
    assert printed(run_kernel("1")) == ["2", "compiled"]
    Path("plmdb/kernels/called.py").write_text(CALLED.format(3))
    assert printed(run_kernel("1")) == ["3", "compiled"]


def test_a_search_runs_under_a_limit_on_address_space(databases):
    command = ["sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", *PLMDB, "easy-search", EXAMPLES / "query.fasta", "T"]
    assert subprocess.check_output([*command, "-", "--threads", "2"]).count(b"\n") > 3


def test_a_large_node_starts_no_more_threads_than_its_address_space_takes(monkeypatch):
    monkeypatch.setattr("plmdb.parallel.usable_cores", lambda: 256)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**33, 2**33))
    assert (Workers().threads, Workers(40).threads) == (32, 40)


def test_the_lookup_grows_with_the_database(monkeypatch):
    monkeypatch.setattr("plmdb.db.sequences._SPARE_MAP_BYTES", 2**16)
    names = [f"{row * 7919 % 30_011}-{'x' * (row % 300)}" for row in range(30_000)]
    Path("in.fasta").write_text("".join(f">{name}\nMKVLE\n" for name in names))
    plmdb.createdb("in.fasta", "DB")
    assert [Sequences.open("DB").row(names[row].encode()) for row in (0, 299, 29_999)] == [0, 299, 29_999]


@pytest.fixture
def read_only_home(monkeypatch, tmp_path):
    """Nobody can make a folder below a file, not even root. Gives the substitute for the cache."""
    Path("home").touch()
    monkeypatch.setenv("PLMDB_CACHE", str(tmp_path / "home/cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    load_network.cache_clear()
    return tmp_path / f"plmdb-cache-{os.getuid()}"


def test_a_read_only_cache_gets_a_private_substitute(cli, databases, read_only_home):
    cli("createdb", EXAMPLES / "query.fasta", "new")
    cli("embeddb", "new", "--model", MODEL)
    assert list(read_only_home.glob("weights-*"))
    assert stat.S_IMODE(read_only_home.stat().st_mode) == 0o700


def test_a_substitute_that_others_can_write_to_is_refused(cli, databases, read_only_home):
    read_only_home.mkdir()
    read_only_home.chmod(0o777)
    cli("createdb", EXAMPLES / "query.fasta", "new")
    assert "set PLMDB_CACHE" in cli.error("embeddb", "new", "--model", MODEL)


def test_without_a_temporary_folder_that_of_the_output_serves(cli, databases, monkeypatch):
    monkeypatch.setenv("TMPDIR", "missing")
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [os.environ["TMPDIR"]])
    Path("out").mkdir()
    cli("easy-search", EXAMPLES / "query.fasta", "T", "out/hits.m8")
    assert os.listdir("out") == ["hits.m8"]


def test_a_full_weights_cache_says_so(cli, databases, monkeypatch):
    cli("createdb", EXAMPLES / "query.fasta", "new")
    monkeypatch.setenv("PLMDB_CACHE", "cache")
    load_network.cache_clear()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        line = cli.error("embeddb", "new", "--model", MODEL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert line.endswith("cache: File too large; make room or set PLMDB_CACHE")
    assert not os.listdir("cache")


def test_sigterm_leaves_no_scratch_files(databases):
    Path("scratch").mkdir()
    before = sorted(Path().rglob("*"))
    environment = os.environ | {"TMPDIR": str(Path("scratch").absolute())}
    with subprocess.Popen([*PLMDB, "easy-search", "-", "T", "hits.m8"], stdin=subprocess.PIPE, env=environment) as job:
        while not list(Path("scratch").rglob("lookup.lmdb")):  # it then waits for its query
            assert job.poll() is None
            time.sleep(0.02)
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("4:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("4:cpu:/\n3:cpuset:/a", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
    ],
)
def test_cpu_quotas_of_both_versions_bound_the_threads(monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in (
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert usable_cores(Path()) == cores


def test_windows_is_pointed_to_wsl():
    code = (
        "import sys; sys.modules.update(fcntl=None, resource=None); from plmdb.cli.main import main; "
        "sys.platform = 'win32'; sys.exit(main(['createdb', 'in.fasta', 'DB']))"
    )
    (line,) = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()
    assert "WSL" in line


@pytest.mark.parametrize(("extra", "last_for_numpy_1"), [("hdf5", "3.10.0"), ("pandas", "2.2.1")])
def test_the_lower_bounds_exclude_builds_for_numpy_1(extra, last_for_numpy_1):
    (requirement,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    assert last_for_numpy_1 not in Requirement(requirement).specifier
