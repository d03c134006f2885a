"""Chains with the real mmseqs, on more than 32 proteins so that its shuffle shows."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLES, MODEL, program
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.common import read_proteins, write_proteins
from plmdb.db.sequences import Sequences
from plmdb.readers.identifiers import short_id
from plmdb.readers.mmseqs import ALIGNMENT, GENERIC, MmseqsDatabase
from plmdb.readers.mmseqs import PROTEINS as PROTEIN_KIND
from plmdb.writers.mmseqs import write_mmseqs

PROTEINS = read_proteins(EXAMPLES / "query.fasta") | read_proteins(EXAMPLES / "target.fasta")
PROTEINS = {name: own.translate(bytes.maketrans(b"BJOUZ", b"XXXXX")) for name, own in PROTEINS.items()}
BY_ACCESSION = {short_id(name.encode()): sequence for name, sequence in PROTEINS.items()}
PLACES = "query,target,qstart,qend,tstart,tend,alnlen,mismatch,gapopen,cigar,qaln,taln,evalue"


def mmseqs(*words):
    subprocess.run([program("mmseqs"), *map(str, words), "-v", "1"], check=True)


def rows(path):
    return [line.split("\t") for line in Path(path).read_text().splitlines()]


def comparable(table):
    return sorted([*row[:-1], f"{float(row[-1]):.3e}"] for row in table)


@pytest.fixture
def imported(cli):
    mmseqs("createdb", write_proteins("in.fasta", PROTEINS), "theirs")
    cli("createdb", "theirs", "ours")
    cli("embeddb", "ours", "--model", MODEL)


def pad_for_gpu():
    """As makepaddedseqdb's source has it; the mmseqs that the tests run is too old for that."""
    plain, data, index = MmseqsDatabase("plain"), b"", ""
    for key in plain.keys:
        residues = plain.get(key, 2)
        index += f"{key}\t{len(data)}\t{len(residues) + 2}\n"
        data += bytes(b"ACDEFGHIKLMNPQRSTVWYX".index(c) + 32 * (i % 2) for i, c in enumerate(residues))
        data += bytes([20]) * (-len(data) % 4)
    Path("plain").write_bytes(data)
    Path("plain.index").write_text(index)
    Path("plain.dbtype").write_bytes((0x80000).to_bytes(4, "little"))


@pytest.mark.parametrize("kind", ["plain", "compressed", "linked", "split", "subset", "padded"])
def test_every_kind_of_database_imports_with_its_keys(cli, kind):
    options = {"compressed": ["--compressed", 1], "linked": ["--createdb-mode", 1]}.get(kind, [])
    mmseqs("createdb", write_proteins("in.fasta", PROTEINS), "plain", *options)
    expected, name = {int(key): accession.encode() for key, accession, _ in rows("plain.lookup")}, "plain"
    if kind == "split":
        data, cut = Path("plain").read_bytes(), int(rows("plain.index")[20][1])
        Path("plain.0").write_bytes(data[:cut])
        Path("plain.1").write_bytes(data[cut:])
        Path("plain").write_bytes(b"ignored")
    elif kind == "subset":
        Path("list").write_text("30\n2\n17\n")
        mmseqs("createsubdb", "list", "plain", "subset")
        expected, name = {key: expected[key] for key in (2, 17, 30)}, "subset"
    elif kind == "padded":
        pad_for_gpu()
    cli("createdb", name, "DB")
    ours = Sequences.open("DB")
    assert {key: (ours.id(row), ours[row]) for row, key in enumerate(ours.layer["keys"])} == {
        key: (accession, BY_ACCESSION[accession]) for key, accession in expected.items()
    }


def test_a_subset_keeps_the_domains_of_proteins_that_share_an_id(cli, small):
    annotated = read_proteins(small / "in.fasta")[rows(small / "domains.tsv")[-1][0]]
    write_mmseqs("db", PROTEIN_KIND, [(0, b"MKVLE\n"), (1, annotated + b"\n")])
    write_mmseqs("db_h", GENERIC, [(0, b"same\n"), (1, b"same\n")])
    Path("list").write_text("1\n")
    cli("createdb", "db", "DB")
    found = cli("pfamannotate", "DB", "--hmm", small / "models.hmm", "--clans", small / "models.dat", "--tsv", "-")
    cli("createsubdb", "list", "DB", "subset")
    assert cli("pfamannotate", "subset", "--tsv", "-") == found
    assert found[-1][0] == "same"


@given(st.dictionaries(st.integers(0, 2**32 - 1), st.binary()))
def test_entries_read_back(entries):
    write_mmseqs("db", GENERIC, entries.items())
    database = MmseqsDatabase("db")
    assert {key: database.get(key) for key in database.keys} == entries


@given(
    st.sampled_from(["db", "db.index", "db.dbtype", "db_h", "db_h.index", "hits", "hits.index"]),
    st.lists(
        st.tuples(
            st.integers(0, 99),
            st.integers(0, 2),
            st.sampled_from([b"", b"9", b"9" * 22, b"-", b"\t", b"\n", b"\0", b"\x80", b"M"]),
        ),
        max_size=3,
    ),
)
def test_any_changed_database_reads_or_gives_a_clear_error(cli, name, edits):
    write_mmseqs("db", PROTEIN_KIND, [(3, b"MKVLE\n"), (7, b"MKLE\n")])
    write_mmseqs("db_h", GENERIC, [(3, b"a x\n"), (7, b"b\n")])
    write_mmseqs("hits", ALIGNMENT, [(3, b"7\t9\t0.8\t1E-2\t0\t4\t5\t0\t3\t4\t2M1I2M\n"), (7, b"")])
    content = bytearray(Path(name).read_bytes())
    for place, removed, added in edits:
        content[place % (len(content) + 1) : place % (len(content) + 1) + removed] = added
    Path(name).write_bytes(content)
    status = cli.run("createdb", "db", "DB") or cli.run(
        "convertalis", "DB", "DB", "hits", "-", "--format-output", "qaln,taln"
    )
    assert status == 0 or cli.err.splitlines()[-1].startswith("plmdb: error: ")
    assert edits or cli.out == "MKVLE\tMK-LE\n"


def test_their_prefilter_and_clusters_go_into_our_steps(cli, imported):
    mmseqs("prefilter", "theirs", "theirs", "pref", "-s", 7.5)
    mmseqs("align", "theirs", "theirs", "pref", "aln")
    mmseqs("clust", "theirs", "aln", "clusters")
    every = cli("easy-search", "ours", "ours", "-", "-e", 1e9)
    for result in ("pref", "aln", "clusters"):
        mmseqs("createtsv", "theirs", "theirs", result, "listed.tsv")
        listed = {tuple(row[:2]) for row in rows("listed.tsv")}
        cli("predict", "ours", "ours", result, "pred")
        cli("align", "ours", "ours", result, "mine", "-e", 1e9)
        assert {tuple(row[:2]) for row in cli("convertalis", "ours", "ours", "pred", "-")} == listed
        assert cli("convertalis", "ours", "ours", "mine", "-") == [row for row in every if tuple(row[:2]) in listed]


def test_their_alignments_convert_as_they_convert_them(cli, imported):
    mmseqs("search", "theirs", "theirs", "aln", "tmp", "-a", "--compressed", 1)
    mmseqs("convertalis", "theirs", "theirs", "aln", "theirs.m8", "--format-output", PLACES)
    ours = cli("convertalis", "ours", "ours", "aln", "-", "--dialect", "mmseqs", "--format-output", PLACES)
    assert comparable(ours) == comparable(rows("theirs.m8"))


@pytest.mark.parametrize("origin", ["imported", "exported"])
def test_our_results_go_into_their_steps(cli, imported, origin):
    if origin == "exported":
        cli("createdb", "in.fasta", "ours")
        cli("embeddb", "ours", "--model", MODEL)
        cli("convert2mmseqs", "ours", "theirs")
    cli("prefilter", "ours", "ours", "pref", "--max-seqs", 5)
    cli("align", "ours", "ours", "pref", "aln", "-e", 5e-4)
    for result in ("pref", "aln"):
        cli("convert2mmseqs", "ours", "ours", result, f"m_{result}")

    def pairs(result):
        mmseqs("createtsv", "theirs", "theirs", result, "listed.tsv")
        return {tuple(row[:2]) for row in rows("listed.tsv")}

    mmseqs("align", "theirs", "theirs", "m_pref", "realigned", "-e", "1e9")
    assert pairs("realigned") == {
        tuple(row[:2]) for row in cli("convertalis", "ours", "ours", "pref", "-", "--dialect", "mmseqs")
    }
    ours = cli("convertalis", "ours", "ours", "aln", "-", "--dialect", "mmseqs", "--format-output", PLACES)
    mmseqs("convertalis", "theirs", "theirs", "m_aln", "theirs.m8", "--format-output", PLACES)
    assert comparable(rows("theirs.m8")) == comparable(ours)

    remote = ("K4G713", "Q8WPB1")  # globins with under 20% identity
    assert remote in pairs("m_aln")
    mmseqs("swapresults", "theirs", "theirs", "m_aln", "swapped", "-e", "0.001")
    assert remote[::-1] in pairs("swapped")
    mmseqs("clust", "theirs", "m_aln", "clusters")
    representative = {member: own for own, member in pairs("clusters")}
    assert representative[remote[0]] == representative[remote[1]]
    key = next(int(row[0]) for row in rows("theirs.lookup") if row[1] == remote[0])
    mmseqs("result2msa", "theirs", "theirs", "m_aln", "msa")
    assert remote[1].encode() in MmseqsDatabase("msa").get(key)
    for name, evalue in (("profile", "0.001"), ("alone", "1e-30")):
        mmseqs("result2profile", "theirs", "theirs", "m_aln", name, "-e", evalue, "--e-profile", evalue)
    assert MmseqsDatabase("profile").get(key) != MmseqsDatabase("alone").get(key)


def test_mixing_both_tools_createdb_is_refused(cli, imported):
    mmseqs("search", "theirs", "theirs", "aln", "tmp")
    cli("createdb", "in.fasta", "mine")
    assert "run plmdb createdb on the MMseqs2 database" in cli.error("convertalis", "mine", "mine", "aln", "-")
    assert "import it with plmdb createdb" in cli.error("convertalis", "theirs", "theirs", "aln", "-")
    cli("convert2mmseqs", "mine", "exported")
    assert "the lengths differ" in cli.error("convertalis", "mine", "mine", "aln", "-")


def test_exporting_over_a_subset_spares_its_parent(cli, imported):
    Path("list").write_text("1\n")
    mmseqs("createsubdb", "list", "theirs", "subset")
    before = Path("theirs_h").read_bytes()
    cli("createdb", EXAMPLES / "query.fasta", "Q")
    cli("convert2mmseqs", "Q", "subset")
    assert Path("theirs_h").read_bytes() == before


def test_damaged_results_are_errors_or_stay_readable(cli, imported):
    mmseqs("search", "theirs", "theirs", "aln", "tmp", "-a", "--threads", 1)
    rng, whole, statuses = np.random.default_rng(0), Path("aln").read_bytes(), set()
    for place in rng.integers(len(whole), size=60):
        Path("aln").write_bytes(whole[:place] + bytes([rng.choice(list(b"9\t\n-Mx"))]) + whole[place + 1 :])
        statuses.add(cli.run("convertalis", "ours", "ours", "aln", "-", "--format-output", PLACES))
    assert statuses == {0, 1}
    os.truncate("aln", 100)
    assert "shorter than its index" in cli.error("convertalis", "ours", "ours", "aln", "-")
