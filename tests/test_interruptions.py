import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from conftest import MODEL
from faults import contents, forked, lines_run

from plmdb.annotation.hmmer import search_models
from plmdb.db.sequences import Sequences
from plmdb.storage import draft, writer

WRITERS = [
    "createdb in.fasta new",
    "createdb other.fasta T --drop-embedded",
    f"embeddb plain --model {MODEL}",
    f"embeddb plain --model {MODEL} --shard 1/1",
    f"embeddb plain --model {MODEL} --representatives 1",
    "linclust T new",
    f"search plain T new --preset fast --model {MODEL}",
    "pfamannotate plain --hmm models.hmm --clans models.dat",
    "pfamannotate plain --from domains.tsv",
    "createindex bare",
    "prefilter T T new",
    "predict T T aln new",
    "align T T aln new",
    "search T T new",
    "search T T aln -e 10",
    f"search T bare new --align-model {MODEL}",
    "easy-search other.fasta T new.m8 tmp",
    "convertalis T T aln new.m8",
    "convert2mmseqs T new",
    "createsubdb rows.txt T new",
    "concatdbs T bare new",
    "mergedbs T new aln aln",
    "filterdb aln new --extract-lines 1",
    "swapresults T T aln new",
    "lndb T new",
    "createdb other.fasta bare --append",
]
ROUNDS = int(os.environ.get("PLMDB_FAULT_ROUNDS", 1))


@pytest.fixture
def restart(small, tmp_path, monkeypatch):
    """Gives a fresh copy of the small databases to work in."""
    monkeypatch.setattr(draft, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # slow, and it matters only if the machine stops

    def restart():
        os.chdir(tmp_path)
        shutil.rmtree("work", ignore_errors=True)
        os.chdir(shutil.copytree(small, "work"))

    restart()
    return restart


@pytest.mark.parametrize("command", WRITERS)
def test_a_command_that_is_stopped_leaves_whole_layers_and_ends_well_when_rerun(cli, restart, command):
    before, rng = contents(), np.random.default_rng(list(command.encode()))
    cli(*command.split())  # the forks then find the kernels loaded
    after = contents()
    assert after != before
    restart()
    assert forked(command, stop_at=-1) == 0
    lines = lines_run()
    faults = [
        {"stop_at": line}
        for line in (*rng.integers(1, lines, 3 * ROUNDS), *lines - rng.integers(min(lines, 60), size=ROUNDS))
    ]
    faults += [{"stop_at": line, "fault": signal.SIGINT} for line in rng.integers(1, lines, ROUNDS)]
    faults += [{"room": int(2**bits)} for bits in rng.uniform(3, 16, ROUNDS)]
    for fault in faults:
        restart()
        expected = (0, 1) if "room" in fault else (130,) if "fault" in fault else (-signal.SIGKILL,)
        assert forked(command, **fault) in expected, fault
        left = contents()
        assert left.keys() >= before.keys()
        assert all(own in (before.get(name), after.get(name)) for name, own in left.items()), fault
        for database in {Path(name).parent for name in left if name.endswith(".json")}:
            cli("checkdb", database)
        cli(*command.split())
        assert contents() == after, fault
        assert not list(Path().glob("*/segments-*")), fault


def interrupt(command, share):
    """Kill it that far through."""
    shutil.copytree(".", "../trial")
    os.chdir("../trial")
    assert forked(command, stop_at=-1) == 0
    expected = contents()
    os.chdir("../work")
    assert forked(command, stop_at=int(share * lines_run())) == -signal.SIGKILL
    return expected


@pytest.mark.parametrize("command", [f"embeddb plain --model {MODEL}", "search T T new"])
def test_a_killed_command_continues(cli, restart, monkeypatch, command):
    monkeypatch.setattr("plmdb.searching.tasks._CELLS_PER_TASK", 1)
    expected = interrupt(command, 0.6)
    cli(*command.split())
    assert 0 < int(cli.err.split("continuing after ")[1].split()[0]) < len(Sequences.open("T"))
    assert contents() == expected


def test_pfamannotate_continues_within_a_pass(cli, restart, monkeypatch):

    command, skipped, search = "pfamannotate plain --hmm models.hmm --clans models.dat", [], search_models
    expected = interrupt(command, 0.3)
    monkeypatch.setattr(
        "plmdb.annotation.job.search_models", lambda *given: skipped.append(given[-1]) or search(*given)
    )
    cli(*command.split())
    assert skipped[0] > 0
    assert contents() == expected


@pytest.mark.parametrize("name", ["checkpoint", "codes", "offsets"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_damage_to_unfinished_work_is_noticed(cli, restart, name, is_cut):
    expected = interrupt(command := f"embeddb plain --model {MODEL}", 0.6)
    content = bytearray((path := next(Path("plain").glob(f".*.draft/{name}"))).read_bytes())
    content[9] ^= 1
    path.write_bytes(content[:9] if is_cut else content)
    cli(*command.split())
    assert "started again" in cli.err
    assert contents() == expected


def test_a_mistaken_rerun_spares_the_unfinished_work(cli, restart):
    expected = interrupt(command := f"embeddb plain --model {MODEL}", 0.6)
    assert forked(f"{command} --no-codes", stop_at=lines_run() // 2, fault=signal.SIGINT) == 130
    assert len(list(Path("plain").glob(".*.draft"))) == 2
    cli(*command.split())
    assert "continuing after" in cli.err
    assert contents() == expected
    assert not list(Path("plain").glob(".*.draft"))


def test_rmdb_removes_unfinished_work(cli, restart):
    interrupt("search T T new", 0.6)
    cli("rmdb", "new")
    assert not Path("new").exists()


@pytest.mark.parametrize("command", [WRITERS[i] for i in (0, 2, 4, 6, 7, 10, 12)])
def test_a_disk_that_is_too_small_is_refused_before_the_work(cli, restart, monkeypatch, command):
    cli("embeddb", "T", "--model", MODEL)
    before = contents()
    monkeypatch.setattr(writer.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 100}))
    assert "MB are free; make room" in cli.error(*command.split())
    assert contents() == before


def test_a_reader_outlives_the_layer_that_it_opened(cli, restart):
    reader, header = Sequences.open("T"), Path("in.fasta").read_bytes().split(b"\n")[0][1:]
    cli("createdb", "other.fasta", "T", "--drop-embedded")
    assert not reader.layer.folder.exists()
    assert (reader.header(0), reader.row(header.split()[0])) == (header, 0)


def test_links_in_someone_elses_database_are_not_followed(cli, restart):
    Path("mine").mkdir()
    Path("mine/thesis").write_text("years of work")
    for name, target in (("once.draft", "../mine"), ("lock", "../mine/thesis")):
        (link := Path(f"plain/.domains.{name}")).unlink(missing_ok=True)
        link.symlink_to(target)
        assert link.name in cli.error("pfamannotate", "plain", "--from", "domains.tsv")
        assert Path("mine/thesis").read_text() == "years of work"
        link.unlink()
