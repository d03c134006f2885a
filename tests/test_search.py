"""The whole chain through the command line, with real ESM-2 8M weights."""

import gc
import os
import re
import resource
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from Bio import SearchIO
from conftest import EXAMPLES, MODEL, program

from benchmarks.common import read_proteins, write_proteins
from plmdb.options import COLUMNS, DEFAULT_COLUMNS, STRUCTURE_COLUMNS
from plmdb.readers.identifiers import short_id
from plmdb.searching import code_scorer
from plmdb.training import decoys

# The example has neither domains nor structures.
PLAIN_COLUMNS = [name for name in COLUMNS if name[1:] != "pfam" and name not in STRUCTURE_COLUMNS]

QUERY, TARGET = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"
TARGETS = read_proteins(TARGET)
REMOTE_PAIR = ("K4G713", "P91593")  # a shark's myoglobin and a midge's globin
UNRELATED = ("sp|Q2GL45|RS8_ANAPZ", "tr|A0A063YFW1|A0A063YFW1_9MOLU")


def search(cli, query, target, columns, *options):
    write_proteins("q.fasta", query)
    write_proteins("t.fasta", target)
    return cli("easy-search", "q.fasta", "t.fasta", "-", "tmp", "--model", MODEL, "--format-output", columns, *options)


@pytest.mark.parametrize("options", [[], ["-e", "1e4", "--mode", "global"], ["--scoring", "blosum62", "-e", "10"]])
def test_steps_workflows_and_threads_give_one_table(cli, databases, options):
    expected = cli("easy-search", QUERY, TARGET, "-", "--model", MODEL, "--threads", 3, *options)
    assert len(expected) > 3
    cli("prefilter", "Q", "T", "pref", "--threads", 1)
    cli("predict", "Q", "T", "pref", "pred")
    cli("align", "Q", "T", "pred", "aln", "-a", *options)
    cli("search", "Q", "T", "-a", "whole", "tmp", "--threads", 1, *options)
    assert cli("convertalis", "Q", "T", "aln", "-") == cli("convertalis", "Q", "T", "whole", "-") == expected
    ours = ["-", "--format-output", "query,target,similarity,predtm"]
    assert cli("convertalis", "Q", "T", "aln", *ours) == cli("convertalis", "Q", "T", "whole", *ours)


def test_the_example_has_a_remote_homolog_that_mmseqs_misses(cli, databases):
    subprocess.run(
        [program("mmseqs"), "easy-search", QUERY, TARGET, "theirs", "tmp", "-s", "7.5", "-e", "10", "-v", "1"],
        check=True,
    )
    theirs = pd.read_csv("theirs", sep="\t", header=None)
    ours = {(query, target) for query, target, *_ in cli("easy-search", "Q", "T", "-", "--dialect", "mmseqs")}
    assert set(zip(theirs[0][theirs[10] < 1e-10], theirs[1][theirs[10] < 1e-10], strict=True)) <= ours
    assert REMOTE_PAIR in ours - set(zip(theirs[0], theirs[1], strict=True))


def test_every_column_agrees_with_the_alignment(cli, databases):
    cli("search", "Q", "T", "aln", "-e", 30)
    cli("convertalis", "Q", "T", "aln", "all.tsv", "--format-mode", 4, "--format-output", ",".join(PLAIN_COLUMNS))
    table, residues = pd.read_csv("all.tsv", sep="\t"), sum(map(len, TARGETS.values()))
    assert table.gapopen.max() > 1
    for hit in table.itertuples():
        assert hit.tseq.encode() == TARGETS[hit.target]
        assert hit.theader.startswith(hit.target + " ")
        assert f"OS={hit.taxname}" in hit.theader
        assert hit.qaln.replace("-", "") == hit.qseq[hit.qstart - 1 : hit.qend]
        assert hit.taln.replace("-", "") == hit.tseq[hit.tstart - 1 : hit.tend]
        kinds = ["D" if q == "-" else "I" if t == "-" else "M" for q, t in zip(hit.qaln, hit.taln, strict=True)]
        assert hit.cigar == "".join(f"{len(list(run))}{kind}" for kind, run in groupby(kinds))
        same = sum(map(str.__eq__, hit.qaln, hit.taln))
        assert (hit.alnlen, hit.nident, hit.mismatch) == (len(kinds), same, kinds.count("M") - same)
        assert hit.gapopen == len(re.findall("[ID]", hit.cigar))
        assert hit.pident == pytest.approx(100 * same / hit.alnlen, abs=1e-3)
        assert hit.qcov == pytest.approx((hit.qend - hit.qstart + 1) / len(hit.qseq), abs=1e-3)
        assert hit.evalue == pytest.approx(hit.qlen * residues * 2.0**-hit.bits, rel=0.05)
        assert 0 < hit.predtm <= 1
    assert all(own.evalue.is_monotonic_increasing for _, own in table.groupby("query"))


def test_biopython_reads_the_default_table(cli, databases):
    cli("easy-search", "Q", "T", "hits.m8")
    table = pd.read_csv("hits.m8", sep="\t", names=DEFAULT_COLUMNS.split(","))
    parsed = [hsp for result in SearchIO.parse("hits.m8", "blast-tab") for hit in result for hsp in hit]
    assert [(h.hit_id, h.ident_pct, h.query_start + 1) for h in parsed] == list(
        zip(table.target, table.pident, table.qstart, strict=True)
    )


def test_an_identical_sequence_is_first_however_short_or_simple(cli):
    long = next(iter(TARGETS.values()))
    odd = {"one": b"M", "three": b"MKV", "unknown": b"X" * 30, "simple": b"Q" * 80, "usual": long}
    rivals = {f"longer-{name}": sequence * 2 for name, sequence in odd.items()}
    rows = search(cli, odd, rivals | odd, "query,target,pident,qcov", "--max-seqs", 1, "-e", "1e-200")
    assert rows == [[name, name, "100.000", "1.000"] for name in odd]


def test_a_titin_sized_protein_is_embedded_and_aligned_whole(cli):
    rng = np.random.default_rng(0)
    titin = decoys.mutated(rng, (b"".join(TARGETS.values()) * 20)[:35_000], 0.2)
    (row,) = search(cli, {"a": titin}, {"b": titin[:20_000] + titin[20_010:]}, "qstart,qend,tend,gapopen")
    assert row == ["1", "35000", "34990", "1"]


def test_tags_and_simple_stretches_do_not_join_unrelated_proteins(cli):
    rng, (first, second) = np.random.default_rng(0), (TARGETS[name] for name in UNRELATED)
    extras = [b"MGSSHHHHHHSSGLVPRGSHM", b"X" * 60, b"Q" * 40, b"GS" * 25, decoys.signal_peptide(rng)]
    queries, targets = ({f"p{i}": extra + own for i, extra in enumerate(extras)} for own in (first, second))
    others = {name: sequence for name, sequence in TARGETS.items() if name not in UNRELATED}
    assert not [row for row in search(cli, queries, targets | others, "query,target") if row[1] in targets]


def test_alt_ali_reports_repeats_and_swapped_domains(cli):
    a, b = (TARGETS[name] for name in UNRELATED)
    for query, target, expected in [
        (a + b, b + a, [(0, len(b)), (len(a), 0)]),
        (a, a + b + a, [(0, 0), (0, len(a + b))]),
        (a + b + a, a, [(0, 0), (len(a + b), 0)]),
    ]:
        assert len(search(cli, {"q": query}, {"t": target}, "qstart")) == 1
        rows = search(cli, {"q": query}, {"t": target}, "qstart,tstart", "--alt-ali", 3, "-e", "1e-4")
        starts = sorted((round(int(q), -1), round(int(t), -1)) for q, t in rows)
        np.testing.assert_allclose(starts, expected, atol=12)


def test_a_fragment_and_a_long_protein_find_each_other_in_place(cli):
    long = b"".join(TARGETS.values())[:2000]
    piece = decoys.mutated(np.random.default_rng(0), long[1200:1260], 0.15)
    for query, target, columns in [(piece, long, "target,tstart,tend"), (long, piece, "target,qstart,qend")]:
        rows = search(cli, {"q": query}, {"t": target} | TARGETS, columns)
        np.testing.assert_allclose([list(map(int, row[1:])) for row in rows if row[0] == "t"], [[1201, 1260]], atol=6)


def test_iterating_reaches_a_homolog_through_others_and_nothing_else(cli, databases):
    def evalues(rounds):
        rows = cli("easy-search", "Q", "T", "-", "--num-iterations", rounds, "-e", 1e4)
        return {tuple(row[:2]): float(row[10]) for row in rows}

    once, thrice = evalues(1), evalues(3)
    assert all(thrice[pair] <= evalue for pair, evalue in once.items())
    assert any(thrice[pair] < evalue / 2 for pair, evalue in once.items())
    homologs = list(TARGETS)[:11]  # the globins, the thioredoxin fold and the S8 proteins
    assert all(target in homologs for (_, target), evalue in thrice.items() if evalue < 0.01)


def test_filters(cli, databases):
    def table(*options):
        rows = cli(
            "easy-search", "Q", "T", "-", "-e", 1e4, "--format-output", "query,target,fident,qcov,tcov", *options
        )
        return [(query, target, *map(float, rest)) for query, target, *rest in rows]

    every = table()
    for options, keep in [
        (["--min-seq-id", 0.3005], lambda row: row[2] >= 0.3005),
        (["-c", 0.7005], lambda row: min(row[3:]) >= 0.7005),
        (["-c", 0.7005, "--cov-mode", 1], lambda row: row[4] >= 0.7005),
        (["-c", 0.7005, "--cov-mode", 2], lambda row: row[3] >= 0.7005),
    ]:
        assert every != table(*options) == list(filter(keep, every)) != []
    assert table("--max-accept", 2) == [row for _, own in groupby(every, lambda row: row[0]) for row in list(own)[:2]]
    assert set() < set(table("-s", 4)) < set(every)


def test_a_tmp_folder_spares_embedding_again(cli):
    first, second, third = ({name: TARGETS[name]} for name in list(TARGETS)[:3])
    search(cli, first, first | second | {"copy": next(iter(second.values()))}, "target")
    assert re.findall(r"Embedding (\d+) proteins .*: (?:about|a few)", cli.err) == ["2"]
    search(cli, second, first | second, "target")
    assert "Embedding" not in cli.err
    search(cli, second, first | second | third, "target")
    assert re.findall(r"Embedding (\d+) proteins", cli.err) == ["1"]
    search(cli, second, first | second, "target", "--precision", "float32")
    assert re.findall(r"Embedding (\d+) proteins", cli.err) == ["2"]


def test_a_tmp_folder_may_hold_more_databases_than_files_may_be_open(cli, databases):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 150, limits[1]))
    gc.disable()  # files must close without it
    try:
        for length in range(1, 21):
            Path("one.fasta").write_text(">one\n" + "M" * length)
            cli("easy-search", "one.fasta", "T", "-", "tmp")
    finally:
        gc.enable()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(list(Path("tmp").iterdir())) == 20


def test_no_hits_is_an_empty_table(cli, databases):
    cli("search", "Q", "T", "aln", "-e", 0)
    assert cli("convertalis", "Q", "T", "aln", "-", "--format-output", ",".join(PLAIN_COLUMNS)) == []


def test_a_search_on_the_cpu_does_not_import_torch(databases):
    code = "import sys, plmdb; plmdb.easy_search(sys.argv[1], 'T', 'out', gpu=False); assert 'torch' not in sys.modules"
    write_proteins("new.fasta", {"new": next(iter(TARGETS.values()))[3:]})
    subprocess.run([sys.executable, "-c", code, "new.fasta"], check=True)
    assert Path("out").read_text().startswith("new\t")


def test_short_ids_follow_mmseqs():
    headers = [
        "sp|P1|N",
        "pdb|1ABC|A",
        "gnl|db|id1",
        "pir||S1",
        "gi|1|ref|NP_1.1|",
        "emb|CAA1.1|",
        "consensus_sp|P9|N",
        "a",
    ]
    write_proteins("in.fasta", dict.fromkeys(headers, b"MKVLE"))
    subprocess.run([program("mmseqs"), "createdb", "in.fasta", "db", "-v", "1"], check=True)
    theirs = [line.split(b"\t")[1] for line in Path("db.lookup").read_bytes().splitlines()]
    assert [short_id(header.encode()) for header in headers] == theirs


def test_a_remote_domain_between_others_passes_the_cheap_look_and_keeps_its_ends(cli):
    myoglobin, proteins = next(iter(read_proteins(QUERY).values())), list(TARGETS.values())
    before, rng = b"".join(proteins[11:13]), np.random.default_rng(0)
    query, target = before + myoglobin + proteins[15], b"".join([proteins[18], proteins[1], proteins[19]])
    # A small database takes no shortcut, and in a large one the pair is less significant.
    others = {f"x{i}": decoys.shuffled(rng, proteins[i % 30][:12]) for i in range(400)}
    with mock.patch.object(code_scorer, "crop_scores", wraps=code_scorer.crop_scores) as looked:
        rows = search(cli, {"q": query}, {"t": target} | others, "qstart,qend", "--model", "esm2-150m")
    assert looked.called
    np.testing.assert_allclose(np.array(rows, int), [[len(before), len(before + myoglobin)]], atol=25)
