"""What users of MMseqs2, BLAST and Biopython type."""

import gzip
import io
from pathlib import Path

import pytest
from Bio import SeqIO
from Bio.Align import substitution_matrices
from conftest import EXAMPLES

import plmdb
from plmdb.cli.parser import parse

QUERY = EXAMPLES / "query.fasta"


@pytest.mark.parametrize(
    "flags",
    ["--remove-tmp-files", "--remove-tmp-files 1 --alignment-mode 3", "-a TRUE --split=2", "--local-tmp x --realign 0"],
)
def test_flags_that_change_nothing_are_accepted(flags):
    assert parse(["easy-search", "q", *flags.split(), "t", "out", "tmp"]) == parse(
        ["easy-search", "q", "t", "out", "tmp"]
    )


@pytest.mark.parametrize("flags", ["--alignment-mode 4", "--search-type 3", "--realign", "--seq-id-mode=1", "-k 6"])
def test_flags_that_would_change_the_result_are_refused(cli, flags):
    assert "has no meaning here" in cli.error("search", "Q", "T", "out", *flags.split(), status=2)


def test_evalue_and_the_least_alignment_length(cli, databases):
    every = cli("easy-search", "Q", "T", "-", "-e", 10)
    least = sorted(int(row[3]) for row in every)[len(every) // 2]
    long = cli("easy-search", "Q", "T", "-", "--evalue", 10, "--min-aln-len", least)
    assert long == [row for row in every if int(row[3]) >= least] != every


def test_blasts_column_names_have_blasts_meanings(cli, databases):
    cli("search", "Q", "T", "aln")

    def table(columns, *options):
        return cli("convertalis", "Q", "T", "aln", "-", "--format-output", columns, *options)

    assert table("std") == cli("convertalis", "Q", "T", "aln", "-")
    assert table("qseqid sseqid length bitscore stitle slen") == table("query,target,alnlen,bits,theader,tlen")
    titles, *rows = table("qseq sseq gaps positive ppos qcovhsp qlen", "--format-mode", 4)
    assert titles[:2] == ["qseq", "sseq"]
    blosum = substitution_matrices.load("BLOSUM62")
    for query, target, gaps, positive, percent, coverage, length in rows:
        assert int(gaps) == (query + target).count("-")
        assert int(positive) == sum(blosum[pair] > 0 for pair in zip(query, target, strict=True) if "-" not in pair)
        assert float(percent) == round(100 * int(positive) / len(query), 2)
        assert int(coverage) == pytest.approx(100 * len(query.replace("-", "")) / int(length), abs=0.5)


@pytest.mark.parametrize("content", [b"", b"\n \n", gzip.compress(b""), b">none\n"])
def test_an_empty_query_gives_an_empty_table(cli, databases, content):
    Path("empty.fa").write_bytes(content)
    for command in ("easy-search", "easy-rbh"):
        cli(command, "empty.fa", "T", "out")
        assert Path("out").read_text() == ""
        assert "empty.fa: holds no protein" in cli.err
    assert cli("easy-search", "empty.fa", "T", "-", "--format-mode", 4, "--format-output", "query") == [["query"]]
    assert "missing.fa" in cli.error("easy-search", "empty.fa", "missing.fa", "-")
    assert "no record holds a protein" in cli.error("easy-search", "Q", "empty.fa", "-")


def test_a_searcher_takes_queries_in_every_usual_form(databases):
    record = next(SeqIO.parse(QUERY, "fasta"))
    SeqIO.write(record, "one.fasta", "fasta")
    searcher, text = plmdb.Searcher("T"), record.format("fasta")
    expected = searcher.search(str(record.seq), "sseqid")["sseqid"].tolist()
    assert expected
    forms = {
        "query": [record.seq, bytes(record.seq)],
        "query1": [[record.seq]],
        record.id: [record, SeqIO.to_dict([record]), [(record.id, record.seq)], text, io.StringIO(text)],
    }
    forms[record.id] += ["one.fasta", Path("one.fasta"), ["one.fasta"]]
    for name, queries in forms.items():
        for query in queries:
            hits = searcher.search(query)
            assert (set(hits["query"]), hits["target"].tolist()) == ({name}, expected)
    with pytest.raises(FileNotFoundError):
        searcher.search("misspelt.fasta")
    for query, message in (("ATGGCGTTACGA" * 5, "nucleotides"), ([float("nan")], "nan is not a sequence")):
        with pytest.raises(plmdb.PlmdbError, match=message):
            searcher.search(query)
