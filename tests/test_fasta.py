import io
import os
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from Bio import SeqIO
from conftest import MODEL
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

import plmdb
from plmdb.db.sequences import Sequences
from plmdb.readers import fasta

CLEAN = ">a first\nMKVLAAGIWE\n>b\nHHEPQRSTJOUXZB\n"


def stored(database="DB"):
    sequences = Sequences.open(database)
    return [(sequences.header(row), sequences[row]) for row in range(len(sequences))]


def parsed(content):
    Path("in.fasta").write_bytes(content)
    batches = fasta.read_fasta("in.fasta", Counter())
    return [pair for records in batches for pair in zip(records.headers, records.sequences, strict=True)]


@given(
    records=st.lists(
        st.tuples(st.from_regex(r"[a-z|é]{1,5}( [a-z>]{1,5})?", fullmatch=True), st.text("MEKLBJOXZ", min_size=1)),
        min_size=1,
    ),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    start=st.sampled_from(["", "\ufeff", "My proteins\n", "\n; a comment\n"]),
    style=st.sampled_from(
        [str, str.lower, "{}*".format, " 1 {}".format, "-".join, '"{}"'.format, "\n".join, "{}\n;note".format]
    ),
    header_style=st.sampled_from([">{}", " >{}", "\t>{}", '">{}"']),
    end=st.sampled_from(["", "\n"]),
    chunk=st.sampled_from([1, 7, 2**22]),
)
def test_any_dialect_reads_as_the_clean_file(records, newline, start, style, header_style, end, chunk):
    text = start + "\n".join(f"{header_style.format(header)}\n{style(sequence)}" for header, sequence in records) + end
    with mock.patch.object(fasta, "_CHUNK", chunk):
        assert parsed(text.replace("\n", newline).encode()) == [(h.encode(), s.encode()) for h, s in records]


@given(st.binary(max_size=60) | st.binary(max_size=60).map(b">a\n".__add__))
def test_any_bytes_give_letters_or_a_clear_error(content):
    try:
        lines = [sequence.isalpha() and sequence.isupper() for _, sequence in parsed(content)]
    except plmdb.PlmdbError as error:
        lines = [str(error).startswith("in.fasta: ")]
    assert all(lines)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
def test_compressed_files_and_standard_input(cli, monkeypatch, suffix):
    with xopen(f"in put.fa{suffix}", "w", threads=0) as file:
        file.write(CLEAN)
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(Path(f"in put.fa{suffix}").read_bytes())))
    )
    cli("createdb", f"in put.fa{suffix}", "DB")
    cli("createdb", "-", "piped")
    assert stored() == stored("piped") == [(b"a first", b"MKVLAAGIWE"), (b"b", b"HHEPQRSTJOUXZB")]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_a_truncated_archive_leaves_nothing(cli, suffix):
    with xopen(f"in{suffix}", "w", threads=0) as file:
        file.write("".join(f">p{i}\nMKVLE\n" for i in range(5000)))
    os.truncate(f"in{suffix}", os.path.getsize(f"in{suffix}") - 12)
    assert "truncated" in cli.error("createdb", f"in{suffix}", "DB")
    assert not Path("DB").exists()


def test_what_is_left_out_or_changed_is_counted(cli):
    Path("one").write_text(CLEAN + ">empty\n>stop\nMK*LE*\n")
    Path("two").write_text(">a first\nMKVLAAGIWE\n>1abc_B mol:na length:4  DNA\nACGT\n>" + "x" * 2000 + "\nM\n")
    cli("createdb", "one", "two", "DB")
    assert [sequence for _, sequence in stored()[2:]] == [b"MKXLE", b"M"]
    assert Sequences.open("DB").row(b"x" * 2000) == 3
    for note in ("left out as empty", "left out as exact repeats", "left out as nucleic acids", "with an inner *"):
        assert f"1 record {note}" in cli.err


@pytest.mark.parametrize(
    ("content", "sequences"),
    [
        (">a\nMKV.LE.\n>b\nMKE\n", ["MKVXLE", "MKE"]),
        (">a\nMKV.LE.\n>b\nMKVALE.\n", ["MKVXLE", "MKVALE"]),
        (">a\nMKV.LE\n", ["MKVXLE"]),
        (">a\nMKV.LE\n>b\nMKVALE\n", ["MKVLE", "MKVALE"]),
        (">a\nMK-.LE\n>b\nMKE\n", ["MKLE", "MKE"]),
        (">a\n..MKV...LE\n", ["MKVLE"]),
    ],
)
def test_a_dot_is_a_stop_unless_the_file_is_aligned(content, sequences):
    assert [sequence.decode() for _, sequence in parsed(content.encode())] == sequences


def test_a_spreadsheets_quotes_are_undone():
    content = b'">a kinase, ""long"" form"\nMKV\n">b\nMKE"\n>c "x"\nMKL\n'
    assert parsed(content) == [(b'a kinase, "long" form', b"MKV"), (b"b", b"MKE"), (b'c "x"', b"MKL")]


@pytest.mark.parametrize("proteins_before", [0, 150])
@pytest.mark.parametrize(
    ("record", "note"),
    [
        (">gone\nSequence unavailable\n", "1 record left out, with words"),
        (">gone\nNo coding sequence is available\n", "1 record left out, with words"),
        (">ss_pred PSIPRED\nCCCHHHHHEEECC\n", "1 record left out as secondary structure"),
        (">gene\n" + "atggcgttacgn" * 900 + "\n", "not proteins: gene"),
    ],
    ids=range(4),
)
def test_records_that_are_no_proteins_are_left_out_and_counted(cli, record, note, proteins_before):
    silk = ">silk\n" + "GAGAGTGAGCGAGAGSGAGAGY" * 3 + "L\n>short\nGATC\n"
    Path("in").write_text("".join(f">p{i}\nMKVLE\n" for i in range(proteins_before)) + record + CLEAN + silk)
    cli("createdb", "in", "DB")
    assert [header for header, _ in stored()[proteins_before:]] == [b"a first", b"b", b"silk", b"short"]
    assert note in cli.err


@given(st.lists(st.integers(0, 30), min_size=90, max_size=250), st.integers(1, 400))
def test_the_size_of_the_parts_does_not_matter(lengths, chunk):
    content = "".join(f">p{i}\n" + "MKVLE\n" * lines for i, lines in enumerate(lengths))
    with mock.patch.object(fasta, "_CHUNK", chunk):
        assert parsed(content.encode()) == [(b"p%d" % i, b"MKVLE" * lines) for i, lines in enumerate(lengths) if lines]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b">a\nMKV\n>a\nMKL\n", "record a: this id has two different sequences"),
        (b">gene\n" + b"ACGTTGCAAT" * 5, "no record holds a protein"),
        (b"id,sequence\na,MKV\n", "not FASTA"),
        (b"", "no record holds a protein"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b">a\nMKV>b\nMKL\n", "record a: '>' is not an amino acid"),
        (b">a\nMKV\n>\nMKL\n", "record 2 has an empty header"),
        (b"MKVLE" * 10 + b"\n>a\nMKV\n", "before the first >header"),
        (b"first\nmkvlaagiwehhepqrstmkv*\n>a\nMKV\n", "before the first >header"),
        (b">a long\nPutative kinase\nMKVLE\n", "record a: 'Putative kinase' is not a sequence"),
        (b">big\n" + b"M" * 100_001, "record big: 100,001 residues"),
    ],
    ids=range(11),
)
def test_bad_input_names_the_cause_and_keeps_the_old_database(cli, content, message):
    Path("good").write_text(CLEAN)
    Path("bad").write_bytes(content)
    cli("createdb", "good", "DB")
    line = cli.error("createdb", "bad", "DB")
    assert "bad: " in line
    assert message in line
    assert len(stored()) == 2


def test_real_files_read_as_biopython_reads_them(cli, data):
    for path in sorted((data / "fasta").iterdir()):
        cli("createdb", path, "DB")
        expected = {
            record.id.encode(): bytes(record.seq).upper().translate(None, b"-.*")
            for record in SeqIO.parse(path, "fasta-pearson")
            if "mol:na" not in record.description
        }
        assert {header.split()[0]: sequence for header, sequence in stored()} == expected


def test_odd_residues_names_and_paths_pass_through_every_step(cli):
    (folder := Path("my données [1]")).mkdir()
    names, protein = ["é" * 3000 + end for end in "ab"], "MQIFVKTLTGKTITLEVEPSBJOUXZDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDG"
    (folder / "in put.fasta").write_text(f">{names[0]}\n{protein}\n>{names[1]}\n{protein[3:]}\n>x\nXXXXXXXXXX\n>u\nU\n")
    database, result = folder / "the target", folder / "the hits"
    cli("createdb", folder / "in put.fasta", database)
    cli("embeddb", database, "--model", MODEL, "--no-codes")
    cli("createindex", database)
    cli("search", database, database, result, "--align-model", MODEL)
    pairs = {tuple(row[:2]) for row in cli("convertalis", database, database, result, "-")}
    assert {pair for pair in pairs if pair[0] != pair[1]} == {tuple(names), tuple(names[::-1])}
