"""An alignment as one query, and a folder of them as a target."""

from collections import Counter
from pathlib import Path

import pytest
from conftest import EXAMPLES, MODEL
from hypothesis import given
from hypothesis import strategies as st

import plmdb
from plmdb.db.attributes import ALIGNMENTS, Attributes
from plmdb.db.sequences import Sequences
from plmdb.readers.alignments import read_alignments

QUERY, TARGET = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"


def families(text, name="family.msa"):
    Path(name).write_text(text, newline="")
    return list(read_alignments(name, Counter()))


@given(
    st.integers(1, 12).flatmap(
        lambda width: st.lists(st.text("AC-", min_size=width, max_size=width), min_size=2, max_size=5)
    )
)
def test_the_three_formats_give_one_family(rows):
    rows = [f"M{row}" for row in rows]
    (family,) = families("".join(f">s{i}\r\n{row.lower()}\r\n" for i, row in enumerate(rows)))
    assert family.sequence.decode() == rows[0].replace("-", "")
    assert [member.decode().upper().replace("-", "") for member in family.members] == [
        row.replace("-", "") for row in rows[1:]
    ]
    halves = (
        "".join(f"s{i}/1-9  {row[part].replace('-', '.')}\n" for i, row in enumerate(rows))
        for part in (slice(1), slice(1, None))
    )
    assert families("# STOCKHOLM 1.0\n" + "#=GC RF xx\n\n".join(halves) + "//\n") == [family]
    a3m = "".join(f">s\n{row.decode()}\n" for row in [family.sequence, *family.members])
    assert families(f"#9 1\n>ss_pred\nCCH\n{a3m}") == [family]


def test_what_is_no_alignment_is_refused(cli):
    for text, message in (
        (">a\nMKV\n>b\nMKVL\n", "same columns"),
        ("words", "first sequence"),
        ("# STOCKHOLM 1.0\na MKV\n", "//"),
    ):
        Path("bad.a3m").write_text(text)
        assert message in cli.error("createdb", "bad.a3m", "DB", "--msa")


@pytest.fixture
def msas(cli, databases):
    """A folder with an alignment for each of the example's queries."""
    cli("easy-search", "Q", "T", "msas", "--format-mode", "a3m")
    return sorted(Path("msas").iterdir())


@pytest.mark.parametrize("preset", [[], ["--preset", "fast"]])
def test_an_alignment_is_one_query_that_scores_its_remote_members_higher(cli, msas, preset):
    (globins,) = (path for path in msas if "globin" in path.read_text())
    Path("first.fasta").write_text("\n".join(globins.read_text().splitlines()[:2]))
    options = ["-", "--model", MODEL, "--format-output", "query,target,evalue", *preset]
    alone, aligned = (
        cli("easy-search", "first.fasta", "T", *options),
        cli("easy-search", globins, "T", *options, "--msa"),
    )
    assert {row[0] for row in aligned} == {globins.stem}
    weakest = alone[-1]
    assert {target: float(evalue) for _, target, evalue in aligned}[weakest[1]] < float(weakest[2]) / 3


def test_a_folder_is_a_target_whose_families_are_embedded_once_and_can_be_copied(cli, msas):
    rows = cli("easy-search", TARGET, "msas", "-", "--model", MODEL)
    assert {row[1] for row in rows} == {path.stem for path in msas}
    cli("createdb", "msas", "F")
    cli("embeddb", "F", "--model", MODEL, "--representatives", 1)
    assert cli("easy-search", "T", "F", "-") == rows
    assert "Embedding" not in cli.err
    assert plmdb.Searcher("F").search(TARGET)["target"].tolist() == [row[1] for row in rows]
    assert rows != cli("easy-search", "T", "Q", "-")
    cli("createsubdb", "F", "F", "copy")
    assert cli("easy-search", "T", "copy", "-") == rows
    cli("createdb", "msas", "copy", "--append")
    cli("createdb", QUERY, "copy", "--append")
    stored = Attributes.find(Sequences.open("copy"), ALIGNMENTS)
    assert [bool(stored[row]["members"]) for row in range(6)] == [True] * 3 + [False] * 3
    cli("checkdb", "copy")
