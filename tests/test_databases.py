import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLES, MODEL, ROOT

from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import Embedding
from plmdb.db.index import Index
from plmdb.db.sequences import Sequences
from plmdb.models import calibration, records
from plmdb.searching.index import nearest_in_graph
from plmdb.storage.writer import draft_layer


def table(cli, query="Q", target="T"):
    return cli("easy-search", query, target, "-")


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file() and path.name[0] != "."}


@pytest.mark.parametrize("version", [1, 2])
def test_the_golden_database_opens(cli, version):
    shutil.copytree(ROOT / f"formats/golden-{version}", ".", dirs_exist_ok=True)
    columns = ["--format-mode", 4, "--format-output", "query,target,theader,qaln,taln,evalue,predtm"]
    assert cli("convertalis", "DB", "DB", "result", "-", *columns) == [
        line.split("\t") for line in Path("result.tsv").read_text().splitlines()
    ]
    again, stored = (pairs[:] for pairs in (table(cli, "DB", "DB"), cli("convertalis", "DB", "DB", "result", "-")))
    assert [row[:10] for row in again] == [row[:10] for row in stored]
    cli("pfamannotate", "DB", "--tsv", "again.tsv")
    assert Path("again.tsv").read_text() == Path("domains.tsv").read_text()


def test_the_golden_indices_and_candidates_serve(cli):
    shutil.copytree(ROOT / "formats/golden-1", ".", dirs_exist_ok=True)
    before = sorted(Path("no-codes").iterdir())
    lazy = cli("easy-search", "query.fasta", "no-codes", "-", "--align-model", MODEL)
    assert [row[:2] for row in lazy] == [["ubiquitin", "ubiquitin"], ["ubiquitin", "nedd8"]]
    assert len(all_candidates("no-codes")) == 1
    assert sorted(Path("no-codes").iterdir()) == before  # nothing was embedded again
    calibrated, means = Embedding.all_of("DB")
    rows, rough = Index.find(calibrated).structure.search(calibrated.vectors, 3, None)
    # The codes are FAISS's, so a release of it that reads them otherwise must be noticed.
    vectors = calibrated.whole(np.arange(3))
    np.testing.assert_allclose(rough, np.take_along_axis(vectors @ vectors.T, rows, axis=1), atol=1)
    assert [own.tolist() for own in nearest_in_graph(Index.find(means), means.whole(np.arange(1)), 3, None)] == [
        [0, 1, 2]
    ]


def test_the_golden_representatives_and_profiles_serve(cli):
    shutil.copytree(ROOT / "formats/golden-2", ".", dirs_exist_ok=True)
    before = snapshot(".")
    for target, options in (("representatives", []), ("DB", ["--preset", "fast", "--model", MODEL])):
        assert {row[1] for row in cli("easy-search", "profiled", target, "-", *options)} == {
            "ubiquitin",
            "nedd8",
            "fragment",
        }
    assert cli("easy-search", "profiled", "families", "-", "--format-output", "target,t:kind") == [
        ["family", "modifier"]
    ]
    assert snapshot(".") == before
    assert ["ubiquitin", "fragment"] in cli("createtsv", "representatives", "representatives", "clusters", "-")


def test_the_specification_is_enough_to_read_a_sequence():
    database = ROOT / "formats/golden-1/DB"
    manifest = json.loads((database / "sequences.json").read_text())
    offsets, residues = (
        np.fromfile(database / manifest["folder"] / name, manifest["files"][name]["dtype"])
        for name in ("offsets", "residues")
    )
    assert residues[offsets[1] : offsets[2]].tobytes() == Sequences.open(database)[1]


def test_a_newer_format_is_refused_and_kept(cli, databases):
    manifest = Path("T/sequences.json")
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 3'))
    assert "version 3 is newer" in cli.error("prefilter", "Q", "T", "out")
    assert "version 3 is newer" in cli.error("createdb", EXAMPLES / "query.fasta", "T")


def test_every_truncated_or_missing_file_is_named(cli, databases):
    cli("search", "Q", "T", "aln")
    for path in [*snapshot("T"), *snapshot("aln")]:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert path.name in cli.error("align", "Q", "T", "aln", "out")
        if path.suffix != ".json":
            path.unlink()
            assert f"{path.name} is missing" in cli.error("align", "Q", "T", "aln", "out")
        path.write_bytes(content)
    assert not Path("out").exists()


def test_a_rerun_repairs_a_damaged_layer(cli, databases):
    expected = table(cli)
    codes = next(Path("Q").glob("*/codes"))
    codes.write_bytes(bytes(codes.stat().st_size))
    cli("embeddb", "Q", "--model", MODEL)
    assert table(cli) == expected


def test_a_result_knows_its_databases(cli, databases):
    cli("prefilter", "Q", "T", "pref")
    assert "its query database was Q" in cli.error("align", "T", "Q", "pref", "out")
    assert "run plmdb align" in cli.error("convertalis", "Q", "T", "pref", "out", "--format-output", "evalue")
    assert not Path("out").exists()


def test_sides_embedded_differently_are_refused(cli, databases):
    cli("createdb", EXAMPLES / "query.fasta", "means")
    cli("embeddb", "means", "--model", MODEL, "--representation", "mean")
    assert "run plmdb embeddb means --like T" in cli.error("prefilter", "means", "T", "out")
    cli("embeddb", "means", "--like", "T")
    assert table(cli, "means") == table(cli)


def test_a_database_outlives_the_calibration_that_made_it(cli, databases, monkeypatch):
    expected = table(cli)
    old = Embedding.all_of("T")[0].encoder.calibration
    codes = replace(old.heads.codes, projection=-old.heads.codes.projection)
    Path(f"{MODEL}.safetensors").write_bytes(records.to_bytes(replace(old, heads=replace(old.heads, codes=codes))))
    monkeypatch.setattr(calibration, "SHIPPED", Path.cwd())
    cli("embeddb", "T", "--model", MODEL)
    assert table(cli, EXAMPLES / "query.fasta") == expected
    cli("createdb", EXAMPLES / "query.fasta", "new")
    cli("embeddb", "new", "--model", MODEL)
    assert "another calibration" in cli.error("search", "new", "T", "out")


def test_reruns_change_nothing(cli, databases):
    steps = [
        ("createdb", EXAMPLES / "target.fasta", "T"),
        ("embeddb", "T", "--model", MODEL),
        ("search", "Q", "T", "aln"),
    ]
    cli(*steps[-1])
    before = snapshot(".")
    for step in steps:
        cli(*step)
    assert snapshot(".") == before


def test_a_stale_layer_is_refused_and_only_new_proteins_are_embedded(cli, databases):
    reader = Sequences.open("T")
    cli("createdb", EXAMPLES / "query.fasta", EXAMPLES / "target.fasta", "T")
    assert "earlier sequences" in cli.error("prefilter", "Q", "T", "out")
    cli("embeddb", "T", "--model", MODEL)
    assert f"Embedding {len(Sequences.open('Q'))} proteins" in cli.err
    assert reader[0] == Sequences.open("T")[len(Sequences.open("Q"))]


def test_a_second_writer_is_refused(cli):
    with draft_layer("DB", "sequences"):
        assert "another plmdb is writing" in cli.error("createdb", EXAMPLES / "query.fasta", "DB")


def test_inputs_are_never_overwritten(cli, databases):
    shutil.copy(EXAMPLES / "query.fasta", "in.fasta")
    cli("prefilter", "Q", "T", "pref")
    before = snapshot(".")
    cli.error("easy-search", "in.fasta", "T", "in.fasta")
    cli.error("createdb", "in.fasta", "in.fasta")
    cli.error("search", "Q", "T", "T")
    cli.error("align", "Q", "T", "pref", "pref")
    cli.error("convertalis", "Q", "T", "pref", "T/sequences.json")
    assert snapshot(".") == before
