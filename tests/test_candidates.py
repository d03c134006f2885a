"""Targets without residue codes, whose candidates are embedded when they are aligned."""

import os
import shutil
from pathlib import Path

import pytest
from conftest import EXAMPLES, MODEL

from plmdb import Searcher
from plmdb.db import candidates
from plmdb.db.sequences import Sequences
from plmdb.storage import draft

LAZY = ["--align-model", MODEL]
COLUMNS = ["--format-output", "query,target,pident,qstart,tstart,cigar,evalue,bits,predtm"]


def embedded(cli):
    return [int(line.split()[1]) for line in cli.err.splitlines() if "residues) with" in line]


@pytest.fixture
def bare(cli, databases, monkeypatch):
    monkeypatch.setattr("plmdb.searching.prefilter.SHORTLIST", 1)  # only codes can choose among more candidates
    cli("createdb", EXAMPLES / "target.fasta", "bare")
    cli("embeddb", "bare", "--like", "T", "--no-codes")
    assert not list(Path("bare").glob("*/codes"))


@pytest.mark.parametrize(
    "options", ["--max-seqs 5", "-e 10 --alt-ali 2", "--num-iterations 3", "--mode global -c 0.5", "-s 1"]
)
def test_the_table_is_that_of_a_target_with_codes(cli, bare, options):
    expected = cli("easy-search", "Q", "T", "-", *COLUMNS, *options.split())
    assert expected
    assert cli("easy-search", "Q", "bare", "-", *COLUMNS, *LAZY, *options.split()) == expected


def test_domains_and_mmseqs_hits_count_as_they_do_with_codes(cli, bare):
    cli("easy-search", "Q", "T", "theirs.m8", "--scoring", "blosum62")
    for name in ("Q", "T", "bare"):
        sequences = Sequences.open(name)
        Path("domains").write_bytes(
            b"".join(b"%s\tPF00001\t1\t9\n" % sequences.id(row) for row in range(0, len(sequences), 3))
        )
        cli("pfamannotate", name, "--from", "domains")
    for options in (["--max-seqs", 3], ["--mmseqs-hits", "theirs.m8", "--max-seqs", 2]):
        assert cli("easy-search", "Q", "bare", "-", *LAZY, *options) == cli("easy-search", "Q", "T", "-", *options)


def test_each_candidate_is_embedded_once_and_kept(cli, bare, monkeypatch):
    monkeypatch.setattr(candidates, "SMALLEST", 300)
    monkeypatch.setattr(draft, "CHECKPOINT_SECONDS", 0)
    seen, targets = set(), Sequences.open("T")
    for count in (2, 2, 4):
        cli("prefilter", "Q", "bare", "pref", "--max-seqs", count)
        wanted = {targets[targets.row(row[1].encode())] for row in cli("convertalis", "Q", "bare", "pref", "-")}
        cli("easy-search", "Q", "bare", "-", *LAZY, "--max-seqs", count)
        assert sum(embedded(cli)) == len(wanted - seen)
        seen |= wanted
    kept = candidates.all_candidates("bare")
    assert 1 < len(kept) < 5
    assert sum(own.proteins for own in kept) == len(seen) < len(targets)
    cli("embeddb", "bare", "--model", MODEL)
    assert embedded(cli) == [len(set(targets.digests)) - len(seen)]
    assert not candidates.all_candidates("bare")
    assert cli("easy-search", "Q", "bare", "-") == cli("easy-search", "Q", "T", "-")


def test_another_model_aligns_than_the_one_that_prefilters(cli, databases):
    fastas = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"
    two = cli("easy-search", *fastas, "-", "tmp", "--model", MODEL, "--representation", "mean", *LAZY)
    assert two == cli("easy-search", "Q", "T", "-")


def test_the_default_model_aligns_a_target_without_codes(cli, bare):
    cli("prefilter", "Q", "bare", "pref", "--max-seqs", 3)
    candidates_found = {row[1] for row in cli("convertalis", "Q", "bare", "pref", "-")}
    table = cli("easy-search", "Q", "bare", "-", "--max-seqs", 3, "-e", 1e4)
    (kept,) = candidates.all_candidates("bare")
    assert (kept.encoder.model.name, kept.proteins) == ("esm2-150m", len(candidates_found))
    cli("createdb", EXAMPLES / "target.fasta", "whole")
    cli("embeddb", "whole")
    cli("align", "Q", "whole", "pref", "aln", "-e", 1e4)
    assert (
        table
        == cli("convertalis", "Q", "whole", "aln", "-")
        != cli("easy-search", "Q", "T", "-", "--max-seqs", 3, "-e", 1e4)
    )


def test_another_programs_candidates_need_no_embedded_target(cli, databases):
    cli("prefilter", "Q", "T", "pref", "--max-seqs", 3)
    cli("align", "Q", "T", "pref", "expected")
    cli("createdb", EXAMPLES / "target.fasta", "plain")
    cli("align", "Q", "plain", "pref", "aln", "--model", MODEL)
    assert 0 < sum(embedded(cli)) < len(Sequences.open("T"))
    assert cli("convertalis", "Q", "T", "aln", "-") == cli("convertalis", "Q", "T", "expected", "-")


def test_a_read_only_target_keeps_its_candidates_in_a_link(cli, bare, monkeypatch):
    before = sorted(Path("bare").rglob("*"))
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "bare")  # root may write anywhere
    assert "plmdb lndb bare" in cli.error("easy-search", "Q", "bare", "-", *LAZY)
    cli("lndb", "bare", "mine")
    assert cli("easy-search", "Q", "mine", "-", *LAZY) == cli("easy-search", "Q", "T", "-")
    assert candidates.all_candidates("mine")
    shutil.move("mine", "moved")
    cli("checkdb", "moved")
    assert "another database" in cli.error("lndb", "bare", "Q")
    cli("rmdb", "moved")
    assert not Path("moved").exists()
    assert sorted(Path("bare").rglob("*")) == before


def test_a_searcher_embeds_candidates_too(bare):
    query = Sequences.open("Q")[0].decode()
    lazy, full = Searcher("bare", align_model=MODEL).search(query), Searcher("T").search(query)
    assert len(full["target"])
    assert all((lazy[name] == full[name]).all() for name in full)
