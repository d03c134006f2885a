import gzip
import json
import re
from pathlib import Path

import numpy as np
import pyhmmer
import pytest
from conftest import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.common import read_proteins, write_proteins
from plmdb.db.domains import Domain
from plmdb.readers.annotations import read_annotations
from plmdb.readers.pfam import Families
from plmdb.writers.domains import table_line


def words(path):
    return [line.split() for line in Path(path).read_text().splitlines() if line.strip() and line[0] != "#"]


@pytest.mark.parametrize(
    "source",
    [
        ("--hmm", "Pfam-subset.hmm.gz"),
        *(("--from", f"reference/{n}") for n in ("hmmscan.domtblout", "hmmsearch.domtblout", "pfam_scan.txt")),
    ],
)
def test_the_reference_domains_are_found_exactly(cli, data, source):
    cli("createdb", data / "pfam/reference/input.fasta", "DB")
    rows = cli(
        "pfamannotate",
        "DB",
        source[0],
        data / "pfam" / source[1],
        "--clans",
        data / "pfam/Pfam-subset.hmm.dat",
        "--tsv",
        "-",
    )
    reference = sorted(
        [w[0], w[5].split(".")[0], w[1], w[2], w[14].replace("No_clan", "-"), w[6], w[11], w[12]]
        for w in words(data / "pfam/reference/pfam_scan.txt")
    )
    assert len(reference) == 210
    assert sorted(row[:7] for row in rows) == [row[:7] for row in reference]
    if source[0] == "--hmm":
        np.testing.assert_allclose(
            [float(row[7]) for row in sorted(rows)], [float(row[7]) for row in reference], rtol=0.1
        )


def test_every_real_format_imports_in_any_line_ending(data):
    for path in (data / "pfam/formats").iterdir():
        if path.suffix not in (".fasta", ".dat"):
            Path("saved").write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
            ids = sorted(set(re.findall(rb'[^\s"]+', path.read_bytes())))
            found = dict(read_annotations(path, Families(), ids))
            assert repr(dict(read_annotations("saved", Families(), ids))) == repr(found)
            families = {domain.family for own in found.values() for domain in own}
            assert set() < families <= set(re.findall(r"PF\d{5}", path.read_text()))
            if path.suffix != ".domtblout":
                assert families == set(re.findall(r"\bPF\d{5}\b", path.read_text()))


def test_ids_that_match_nothing_are_named(cli, data):
    write_proteins("in.fasta", {"sp|P0AD96|LIVJ_ECOLI": b"MKVLE", "P15104": b"MKVLEE"})
    cli("createdb", "in.fasta", "DB")
    rows = cli("pfamannotate", "DB", "--from", data / "pfam/formats/plmsearch.pfam_result.json", "--tsv", "-")
    assert [row[1] for row in rows] == ["PF13458", "PF00120", "PF03951"]
    assert "3 ids match no protein: P22768, P32352, Q08558" in cli.err
    assert "none of its ids" in cli.error("pfamannotate", "DB", "--from", data / "pfam/reference/pfam_scan.txt")
    assert "is not a whole line" in cli.error("pfamannotate", "DB", "--from", "in.fasta")
    Path("mixed.tsv").write_text("P15104\tTIGR00653\t1\t3\nP15104\tPF00120\t4\t6\n")
    assert "line 1 is not a whole line" in cli.error("pfamannotate", "DB", "--from", "mixed.tsv")


@pytest.mark.parametrize(("clans", "expected"), [("nested.dat.gz", 2), ("plain.dat.gz", 1), ("clans.tsv.gz", 2)])
def test_a_domain_nested_in_another_of_its_clan(cli, data, clans, expected):
    """Two real models, declared to be of one clan, and a protein with one inside the other."""
    with pyhmmer.plan7.HMMFile(data / "pfam/Pfam-subset.hmm.gz") as file, open("two.hmm", "wb") as out:
        models = {model.name: model for model in file if model.name in ("Fer4", "Response_reg")}
        for model in models.values():
            model.write(out)
    outer, inner = (models[name].consensus.upper().encode() for name in ("Response_reg", "Fer4"))
    write_proteins("in.fasta", {"p": outer[:48] + inner + outer[48:]})
    record = "#=GF ID   {}\n#=GF AC   {}\n#=GF CL   CL0001\n{}//\n"
    for name, link in (("nested.dat.gz", "#=GF NE   Fer4\n"), ("plain.dat.gz", "")):
        text = record.format("Response_reg", "PF00072.1", link) + record.format("Fer4", "PF00037.1", "")
        Path(name).write_bytes(gzip.compress(text.encode()))
    Path("clans.tsv.gz").write_bytes(
        gzip.compress(b"PF00072\tCL0001\tc\tResponse_reg\td\nPF00037\tCL0001\tc\tFer4\td\n")
    )
    cli("createdb", "in.fasta", "DB")
    rows = cli("pfamannotate", "DB", "--hmm", "two.hmm", "--clans", clans, "--tsv", "-")
    assert [row[5] for row in rows] == ["Response_reg", "Fer4"][:expected]


DOMAINS = st.builds(
    lambda family, start, length, clan, evalue: Domain(
        f"PF0000{family}", start, start + length, clan, f"n{family}", 1.5, evalue
    ),
    st.integers(1, 4),
    st.integers(1, 60),
    st.integers(0, 30),
    st.sampled_from(["", "CL0001"]),
    st.sampled_from([1e-9, 1e-5, 0.1]),
)


@given(st.lists(DOMAINS, min_size=1, unique=True))
def test_a_domain_is_dropped_only_for_a_better_one_of_its_clan(domains):
    kept = Families(nested=set()).without_overlaps(domains)
    for domain in domains:
        rivals = [
            k
            for k in kept
            if k != domain and k.clan == domain.clan != "" and max(k.start, domain.start) <= min(k.end, domain.end)
        ]
        assert not rivals if domain in kept else min(k.evalue for k in rivals) <= domain.evalue


@given(st.lists(DOMAINS, min_size=1))
def test_our_table_reads_back(domains):
    Path("table").write_bytes(b"".join(table_line(b"p", domain) for domain in domains))
    assert list(read_annotations("table", Families(), [b"o", b"p"])) == [(1, list(dict.fromkeys(domains)))]


LINES = [
    "p\tPF00001\t2\t9\tCL0001\tn\t1.5\t1e-9",
    "p 2 9 1 9 PF00001.3 n Domain 1 8 8 21.5 1e-9 1 CL0001",
    "n PF00001.3 8 p - 20 1e-9 30 0.1 1 1 1e-9 1e-9 30 0.1 1 8 2 9 1 9 0.9 -",
    "p\t" + "0" * 32 + "\t20\tPfam\tPF00001\tn\t2\t9\t1e-9\tT\tdate",
    '{ "p" : { "PF00001" : "CL0001" } }',
]
ODD_WORDS = ["", "-", "-3", "1e999", "nan", "9" * 30, "é", '"\\ud800"', "null", "[]", "7", "PF00002", "q", "\0", "\n"]


@given(st.sampled_from(LINES), st.lists(st.tuples(st.integers(0, 22), st.sampled_from(ODD_WORDS)), max_size=2))
def test_any_changed_annotation_gives_domains_inside_the_protein_or_a_clear_error(cli, line, changes):
    cells = line.split(separator := "\t" if "\t" in line else " ")
    for place, word in changes:
        cells[place % len(cells)] = word
    Path("annotations").write_text(separator.join(cells))
    cli("createdb", write_proteins("in.fasta", {"p": b"MKVLE" * 4}), "DB")
    if cli.run("pfamannotate", "DB", "--from", "annotations", "--tsv", "-", "-v", 1):
        assert changes
        assert cli.err.startswith("plmdb: error: annotations: ")
    else:
        rows = [row.split("\t") for row in cli.out.splitlines()]
        assert changes or len(rows) == 1
        assert all(len(row) == 8 and row[0] == "p" and 0 <= int(row[2]) <= int(row[3]) <= 21 for row in rows)


def test_clans_add_candidates_and_evidence_and_only_the_preset_excludes(cli, databases):
    query, *other_queries = read_proteins(EXAMPLES / "query.fasta")

    def hits(*options):
        rows = cli("easy-search", "Q", "T", "-", "-e", 1e4, "--format-output", "query,target,evalue", *options)
        return {own: {row[1]: float(row[2]) for row in rows if row[0] == own} for own in (query, *other_queries)}

    every, near = hits(), hits("--max-seqs", 3)
    same_family, same_clan = [name for name in every[query] if name not in near[query]][-2:]
    Path("q.json").write_text(json.dumps({query: {"PF00001": "CL0192"}}))
    Path("t.json").write_text(json.dumps({same_family: {"PF00001": "CL0192"}, same_clan: {"PF00002": "CL0192"}}))
    cli("pfamannotate", "Q", "--from", "q.json")
    cli("pfamannotate", "T", "--from", "t.json")
    joined = hits("--max-seqs", 3)[query]
    assert joined.keys() == {*near[query], same_family, same_clan}
    assert joined[same_clan] < every[query][same_clan]
    assert hits("--candidates", "vectors") == every
    assert hits("--candidates", "family")[query].keys() == {same_family}
    by_clan = hits("--candidates", "clan")
    assert by_clan[query].keys() == {same_family, same_clan}
    assert all(by_clan[own] == every[own] for own in other_queries)  # no partner: every target
