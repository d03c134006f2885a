"""A slip in the arguments costs no file and no embedding."""

import gzip
import os
import re
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLES, MODEL, ROOT
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

import plmdb
from benchmarks.common import read_proteins, write_proteins
from plmdb.cli.parser import parse
from plmdb.db.embeddings import Embedding
from plmdb.embedding.proteins import Embedder
from plmdb.options import FORMAT_MODES

QUERY = EXAMPLES / "query.fasta"
SHORT = {f"p{i}": protein[:60] for i, protein in enumerate(read_proteins(EXAMPLES / "target.fasta").values())}
PRECIOUS = {
    "fasta": b"My proteins\r\n>a\r\nMKV\r\n",
    "fasta.gz": gzip.compress(b">a\nMKV\n"),
    "cut.gz": gzip.compress(b">a\nMKV\n")[:-9],
    "fastq": b"@read\nACGT\n+\nIIII\n",
    "genbank": b"LOCUS       X1  9 bp\n//\n",
    "stockholm": b"# STOCKHOLM 1.0\na MKV\n//\n",
    "hmm": b"HMMER3/f [3.4]\nNAME  a\n",
    "safetensors": save({"weight": np.ones(3)}),
    "pt": b"PK\x03\x04\0\0",
    "pdb": b"ATOM      1  N   MET A   1      27.340  24.430   2.614  1.00  9.67           N\n",
    "cif": b"data_1ABC\n#\nloop_\n_atom_site.id\n",
    "gff": b"chr1\tsource\tCDS\t1\t90\t.\t+\t0\tID=a\n",
    "domtblout": b"n PF00001.3 8 p - 20 1e-9 30 0.1 1 1 1e-9 1e-9 30 0.1 1 8 2 9 1 9 0.90 -\n",
    "interproscan": b"p\t" + b"0" * 32 + b"\t20\tPfam\tPF00001\tn\t2\t9\t1e-9\tT\tdate\n",
    "manifest": (ROOT / "formats/golden-1/DB/sequences.json").read_bytes(),
}


def some(name, *rows):
    return write_proteins(name, {f"p{row}": SHORT[f"p{row}"] for row in rows})


def embedded(cli):
    return sum(map(int, re.findall(r"Embedding (\d+) proteins", cli.err)))


@pytest.fixture
def everything(small):
    shutil.copytree(small, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "command",
    [
        "easy-search T T {}",
        "convertalis T T aln {} --format-mode 3",
        "createtsv T T aln {}",
        "pfamannotate T --tsv {}",
        "convert2mmseqs T {}",
        "embeddb T --export {}",
    ],
)
def test_no_command_writes_over_a_file_of_another_kind(cli, everything, command):
    for name, content in PRECIOUS.items():
        (path := Path(f"{name}.npy")).write_bytes(content)
        before = sorted(Path().iterdir())
        assert "which this would overwrite" in cli.error(*command.format(path).split()), name
        assert (path.read_bytes(), sorted(Path().iterdir())) == (content, before)


def test_an_output_replaces_its_own_kind(cli, everything):
    commands = [f"convertalis T T aln out{mode} --format-mode {mode}" for mode in FORMAT_MODES]
    commands += ["convert2fasta T out.gz", "pfamannotate T --tsv domains.tsv", "embeddb T --export out.npy"]
    commands += ["convert2mmseqs T theirs", "convert2mmseqs T T aln theirs_aln", "createtsv T T aln out3"]
    for command in commands * 2:
        cli(*command.split())
    for name, command in (("theirs", commands[-3]), ("theirs_aln", commands[-2])):
        Path(f"{name}.dbtype").unlink()  # as if it had been stopped
        cli(*command.split())
    assert "holds an MMseqs2 sequence database" in cli.error("convert2mmseqs", "T", "T", "aln", "theirs")
    assert "holds a model" in cli.error("convert2fasta", "T", "models.hmm")
    assert "holds a table of domains" in cli.error("convertalis", "T", "T", "aln", "domains.tsv")


@given(st.binary(max_size=80))
def test_any_bytes_are_replaced_or_kept_whole(cli, small, content):
    Path("out").write_bytes(content)
    status = cli.run("convertalis", small / "T", small / "T", small / "aln", "out")
    assert (status, Path("out").read_bytes() == content) in ((0, False), (1, True))


def test_several_query_files(cli):
    inputs, options = [some("q1.fa", 0), some("q2.fa", 1), some("target.fasta", 0, 1, 2)], ["--model", MODEL]
    target = Path("target.fasta").read_bytes()
    for ending in (["hits.m8"], ["hits.m8"], ["hits.m8", "tmp"], ["hits.m8", "tmp"]):
        cli("easy-search", *inputs, *ending, *options, "--format-output", "qset,query,target", "--max-accept", 1)
        assert Path("hits.m8").read_text() == "q1.fa\tp0\tp0\nq2.fa\tp1\tp1\n"
    assert "holds FASTA" in cli.error("easy-search", *inputs, "tmp", *options)
    assert "could be the target" in cli.error("easy-search", *inputs, "hits.fa", "--format-mode", "fasta", status=2)
    with pytest.raises(plmdb.PlmdbError, match="holds FASTA"):
        plmdb.easy_search(*inputs, "new", model=MODEL)
    assert Path("target.fasta").read_bytes() == target


def test_a_misspelt_or_piped_target_is_not_taken_for_the_output(cli):
    assert "tagret.fasta: No such file" in cli.error("easy-search", QUERY, QUERY, "tagret.fasta", "hits.m8")
    assert not os.listdir()
    reading, writing = os.pipe()
    for end, role in ((reading, "target"), (writing, "output")):
        assert parse(["easy-search", "a", "b", f"/dev/fd/{end}", "c"])[1][role] == f"/dev/fd/{end}"
    os.close(reading)
    os.close(writing)


def test_a_replaced_output_keeps_its_permissions(cli, everything):
    Path("out").touch()
    Path("out").chmod(0o640)
    cli("convert2fasta", "T", "out")
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    "command", ["createdb other.fasta T", "createsubdb rows.txt plain T", "concatdbs other other T"]
)
def test_embedded_proteins_go_only_on_an_explicit_word(cli, everything, command):
    cli("createdb", "other.fasta", "other")
    before = plmdb.Database("T").ids()
    assert "embedded proteins would be lost" in cli.error(*command.split())
    assert plmdb.Database("T").ids() == before
    cli(*command.split(), "--drop-embedded")
    assert len(plmdb.Database("T")) < 3
    cli("createdb", QUERY, "T", "--append")  # the word need not be said twice


def test_appended_proteins_join_the_embedding_and_the_domains_stay(cli, everything):
    ids, domains = plmdb.Database("T").ids(), cli("pfamannotate", "T", "--tsv", "-")
    for _ in range(2):
        cli("createdb", "other.fasta", "T", "--append")
    assert plmdb.Database("T").ids() == [*ids, "other"]
    assert cli("pfamannotate", "T", "--tsv", "-") == domains
    assert cli("easy-search", "T", "T", "-", "--format-output", "query,qset")[-1] == ["other", "other.fasta"]
    assert embedded(cli) == 1
    assert "not a plmdb" in cli.error("createdb", "other.fasta", "misspelt", "--append")
    assert not Path("misspelt").exists()


def test_numbers_that_are_ids_are_not_taken_for_keys(cli):
    cli("createdb", write_proteins("in.fasta", {"1": b"MKVLE", "2": b"MKVLEE", "3": b"MKVLEEE"}), "DB")
    Path("list").write_text("1\n2\n")
    assert "--id-mode 1 for ids" in cli.error("createsubdb", "list", "DB", "sub")
    assert "--id-mode 1 for ids" in cli.error("view", "DB", "--id-list", "1")
    for mode, ids in ((0, ["2", "3"]), (1, ["1", "2"])):
        cli("createsubdb", "list", "DB", "sub", "--id-mode", mode)
        assert plmdb.Database("sub").ids() == ids


def test_qset_names_the_file_of_this_run(cli, everything):
    for name in ("first.fa", "second.fa"):
        shutil.copy("other.fasta", name)
        cli("createdb", name, "Q")
        for query in (name, "Q"):
            assert cli("easy-search", query, "T", "-", "tmp", "--format-output", "qset")[0] == [name]


def test_tmp_holds_each_protein_of_an_edited_target_once(cli, everything):
    new, tables = [], []
    for rows in ((0, 1, 2, 3), (0, 1, 2, 3, 4), (0, 2, 3, 4), (0, 1, 2, 3)):
        tables.append(cli("easy-search", "T", some("target.fasta", *rows), "-", "tmp", "--model", MODEL, "-e", 100))
        new.append(embedded(cli))
    assert new == [4, 1, 0, 0]
    assert tables[0] == tables[-1] != []
    assert sum(layer.proteins for database in Path("tmp").iterdir() for layer in Embedding.all_of(database)) == 5


def test_searches_that_share_tmp_wait_and_share_the_work(monkeypatch):
    target, embed, counts, start = some("target.fasta", 0, 1, 2), Embedder.embed, [], threading.Barrier(3)
    monkeypatch.setattr(Embedder, "embed", lambda *given: counts.append(len(given[2])) or embed(*given))

    def search(row):
        query = some(f"q{row}.fa", row)
        start.wait()
        plmdb.easy_search(query, target, f"hits{row}", "tmp", model=MODEL, threads=1)
        return Path(f"hits{row}").read_text().split()[1]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(search, range(3))) == ["p0", "p1", "p2"]
    assert sum(counts) == 3


def test_a_lock_stays_for_all_who_may_write_and_goes_with_its_database(cli):
    Path("DB").mkdir()
    Path("DB").chmod(0o770)
    cli("createdb", QUERY, "DB")
    with Path("DB/.sequences.lock").open() as lock:
        cli("createdb", some("in.fasta", 0), "DB")
        status = os.fstat(lock.fileno())
    assert (status.st_nlink, stat.S_IMODE(status.st_mode)) == (1, 0o660)
    cli("rmdb", "DB")
    assert not Path("DB").exists()
