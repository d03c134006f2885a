"""Shards and a real Dask cluster on loopback give what a local run gives."""

import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import pytest
from conftest import EXAMPLES, MODEL
from faults import contents

from plmdb.db.sequences import Sequences
from plmdb.storage.writer import draft_layer

STEPS = [
    f"embeddb T --model {MODEL}",
    "pfamannotate T --hmm ../models.hmm --clans ../models.dat",
    "search T T aln -e 1",
]
TABLE = "convertalis T T aln hits.m8 --format-output query,target,evalue,bits,cigar,predtm"


@pytest.fixture
def expected(cli, small, monkeypatch):
    """What a local run leaves. The test then works on a database that has only sequences."""
    for name in ("models.hmm", "models.dat"):
        shutil.copy(small / name, name)
    Path("again.fasta").write_text((small / "in.fasta").read_text().replace(">", ">again-"))
    for folder in ("local", "spread"):
        cli("createdb", EXAMPLES / "target.fasta", "again.fasta", f"{folder}/T")
    monkeypatch.chdir("local")
    for step in [*STEPS, TABLE]:
        cli(*step.split())
    found = contents()
    assert len(found["hits.m8"].splitlines()) > 2 * len(Sequences.open("T"))
    monkeypatch.chdir("../spread")
    return found


def leftovers():
    return [path for pattern in ("*part-*", ".*") for path in Path().rglob(pattern) if path.suffix != ".lock"]


def embedded_proteins(log):
    return sum(int(line.split()[1]) for line in log.splitlines() if "residues) with" in line)


@pytest.mark.parametrize("shards", [3, 200])
def test_shards_in_any_order_give_the_local_table(cli, expected, shards):
    log = ""
    for step in STEPS[: 3 if shards == 3 else 1]:
        for number in [2, *range(shards, 2, -1), 1]:
            assert len(list(Path().glob("*/[edr]*.json"))) == STEPS.index(step)
            cli(*step.split(), "--shard", f"{number}/{shards}")
            log += cli.err
    assert embedded_proteins(log) == len(set(Sequences.open("T").digests))
    for step in [*STEPS, TABLE]:
        cli(*step.split())
        assert "Embedding" not in cli.err
    assert contents() == expected
    assert not leftovers()


def test_a_plain_run_does_what_the_shards_left(cli, expected):
    for step in STEPS:
        cli(*step.split(), "--shard", "2/3")
        cli(*step.split(), "--shard", "3/5")
        cli(*step.split())
        assert "joining 2 parts" in cli.err
    cli(*TABLE.split())
    assert contents() == expected
    assert not leftovers()


def test_shards_at_the_same_time_share_the_query_embedding(cli, databases):
    words = [sys.executable, "-m", "plmdb", "search", "new", "T", "aln", "-v", "1", "--shard"]
    cli("createdb", EXAMPLES / "query.fasta", "new")
    shards = [subprocess.Popen([*words, f"{number}/3"]) for number in (1, 2, 3)]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    assert cli("convertalis", "new", "T", "aln", "-") == cli("easy-search", "Q", "T", "-")


def test_shards_with_other_options_are_not_joined(cli, databases):
    cli("search", "Q", "T", "aln", "--shard", "1/2", "-e", 100)
    cli("search", "Q", "T", "aln", "--shard", "2/2")
    assert not Path("aln/result.json").exists()
    assert "must be I/N" in cli.error("search", "Q", "T", "aln", "--shard", "0/2", status=2)
    cli("createdb", EXAMPLES / "query.fasta", "new")
    assert "run plmdb embeddb" in cli.error("search", "Q", "new", "out", "--shard", "1/2")
    with draft_layer("new", f"part-0-{len(Sequences.open('new'))}-embedding-{MODEL}"):
        assert "another plmdb is writing" in cli.error("embeddb", "new", "--model", MODEL, "--shard", "1/1")


@pytest.fixture
def cluster(tmp_path_factory):
    """Its address and its two workers, which run in another folder than the client."""
    folder, processes = tmp_path_factory.mktemp("cluster"), []

    def start(*words):
        common = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            "address.json",
        ]
        processes.append(
            subprocess.Popen([sys.executable, "-m", "dask", *words, *common], cwd=folder, stderr=subprocess.DEVNULL)
        )

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(scheduler_file=folder / "address.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads((folder / "address.json").read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def holds_a_part(worker):
    try:
        return any(".part-" in str(link.readlink()) for link in Path(f"/proc/{worker.pid}/fd").iterdir())
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("killed_in", [0, 2])
def test_a_cluster_that_loses_a_worker_gives_the_local_table(cli, expected, cluster, killed_in):
    address, (victim, _) = cluster
    is_over = threading.Event()

    def kill_midway():
        while not is_over.is_set():
            if list(Path().glob("*/part-*.json")) and holds_a_part(victim):
                return victim.kill()
            time.sleep(0.001)

    for number, step in enumerate(STEPS):
        if number == killed_in:
            threading.Thread(target=kill_midway, daemon=True).start()
        cli(*step.split(), "--scheduler", address)
        assert "Embedding" not in cli.err
        if number == killed_in:
            is_over.set()
            assert victim.wait(5) == -9
    cli(*TABLE.split())
    assert contents() == expected
    assert not leftovers()
    Path("broken.hmm").write_text("no models")
    failing = STEPS[1].replace("../models.hmm", "broken.hmm").split()
    assert "broken.hmm: not a whole file" in cli.error(*failing, "--scheduler", address)


def test_a_cluster_embeds_representatives_and_searches_by_profiles(cli, cluster):
    for name, options in (("local", []), ("spread", ["--scheduler", cluster[0]])):
        for side in "QT":
            cli("createdb", EXAMPLES / "target.fasta", f"{name}/{side}")
        cli("embeddb", f"{name}/T", "--model", MODEL, "--representatives", 1, *options)
        for result, preset in (("fast", ["--preset", "fast"]), ("default", [])):
            cli("search", f"{name}/Q", f"{name}/T", f"{name}/{result}", "--model", MODEL, *preset, *options)
    for result in ("fast", "default"):
        local, spread = (
            cli("convertalis", f"{name}/Q", f"{name}/T", f"{name}/{result}", "-") for name in ("local", "spread")
        )
        assert local
        assert local == spread
