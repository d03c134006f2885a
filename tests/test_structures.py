import base64
import gzip
import json
import shutil
import zlib
from pathlib import Path

import gemmi
import numpy as np
import pytest
from Bio.PDB import PDBParser
from Bio.SeqUtils import seq1
from conftest import MODEL, ROOT, program
from hypothesis import given
from hypothesis import strategies as st
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import WebDriverWait

from benchmarks.common import write_pdb, write_proteins
from benchmarks.structures import by_tmalign, write_test_structures
from plmdb.db.coordinates import Coordinates
from plmdb.db.sequences import Sequences
from plmdb.kernels.distances import lddt
from plmdb.scoring.tmalign import gapped

SCORES = "query,target,alntmscore,qtmscore,ttmscore,rmsd,lddt"


def stored(database):
    """Each protein's letters and points."""
    sequences = Sequences.open(database)
    coordinates = Coordinates.find(sequences)
    return {sequences.id(row).decode(): (sequences[row].decode(), coordinates[row]) for row in range(len(sequences))}


@pytest.fixture
def proteases(cli, data):
    """Trypsin, and urokinase with a peptide, as the database P."""
    Path("files").mkdir()
    for name in ("1GBT", "4ZHL"):
        shutil.copy(data / f"structures/{name}.cif.gz", "files")
    cli("createdb", "files", "P")


def test_pdb_files_give_the_residues_that_biopython_finds(cli, data):
    parents = {"MSE": "M", "AIB": "A"}
    for path in (data / "structures").glob("*.pdb.gz"):
        with gzip.open(path, "rt") as file:
            chains = [
                [own for own in chain if "CA" in own] for chain in PDBParser(QUIET=True).get_structure("", file)[0]
            ]
        cli("createdb", path, path.stem)
        found = stored(path.stem).values()
        for residues, (letters, points) in zip(filter(None, chains), found, strict=True):
            assert letters == "".join(seq1(own.resname, custom_map=parents) for own in residues)
            np.testing.assert_allclose(points, [own["CA"].coord for own in residues], atol=1e-3)


def test_mmcif_files_give_their_entities_and_the_same_as_pdb_files(cli, data):
    for path in (data / "structures").glob("*.cif.gz"):
        cli("createdb", path, path.stem)
        block, found = gemmi.cif.read(str(path)).sole_block(), stored(path.stem)
        entities = ["".join(text.split()) for text in block.find_values("_entity_poly.pdbx_seq_one_letter_code_can")]
        for letters, _ in found.values():
            assert any(all(letter in rest for letter in letters) for rest in map(iter, entities))  # in order
        if (other := path.with_name(path.name.replace("cif", "pdb"))).exists():
            cli("createdb", other, other.stem)
            np.testing.assert_equal(found, stored(other.stem))
    assert stored("1AS5.cif")["1AS5"][0] == "HPPCCLYGKCRRYPGCSSASCCQR"  # hydroxyprolines, and an amide at the end
    assert len(stored("3JQH.cif")["3JQH"][0]) == 23  # three positions have two residues each


def test_what_is_left_out_is_counted(cli, data):
    cli("createdb", data / "structures/1LCD.pdb.gz", "D")
    assert list(stored("D")) == ["1LCD"]
    for note in ("2 records left out as nucleic acids", "1 record left out as ligands", "of which the first is used"):
        assert note in cli.err


@pytest.mark.parametrize("name", ["1A8O.pdb", "1A8O.cif"])
def test_files_as_users_save_them(cli, data, name):
    text = gzip.decompress((data / f"structures/{name}.gz").read_bytes())
    Path("saved").mkdir()
    Path("saved", name).write_bytes(b"\xef\xbb\xbf\r\n" + text.replace(b"\n", b"\r\n"))
    cli("createdb", data / f"structures/{name}.gz", "clean")
    cli("createdb", Path("saved", name), "D")
    np.testing.assert_equal(stored("D"), stored("clean"))


def test_a_cut_file_is_refused_and_nothing_is_written(cli, data):
    Path("cut.cif").write_bytes(gzip.decompress((data / "structures/1GBT.cif.gz").read_bytes())[:-90_020])
    assert "cut.cif: not a whole PDB or mmCIF file" in cli.error("createdb", "cut.cif", "D")
    assert not Path("D").exists()


def test_models_with_one_name_keep_their_own_coordinates(cli):
    points = np.cumsum(np.random.default_rng(0).normal(0, 2, (2, 8, 3)), axis=1).round(3)
    for folder, own in zip("ab", points, strict=True):
        Path("runs", folder).mkdir(parents=True)
        write_pdb(Path("runs", folder, "ranked_0.pdb"), "MKLVEDRW", own)
    cli("createdb", "runs", "D")
    np.testing.assert_allclose([stored("D")[f"{folder}/ranked_0"][1] for folder in "ab"], points, atol=1e-4)
    assert "two different structures" in cli.error("createdb", *Path("runs").glob("*/*"), "other")


def test_coordinates_follow_their_proteins(cli, data, proteases):
    before = stored("P")
    Path("ids").write_text("4ZHL_U\n")
    cli("createsubdb", "ids", "P", "sub", "--id-mode", 1)
    cli("createdb", write_proteins("plain.fasta", {"plain": b"MKLV"}), "plain")
    cli("concatdbs", "plain", "sub", "both")
    cli("createdb", data / "structures/1GBT.cif.gz", "both", "--append")
    expected = {"plain": ("MKLV", np.zeros((0, 3)))} | {name: before[name] for name in ("4ZHL_U", "1GBT")}
    np.testing.assert_equal(stored("both"), expected)
    cli("checkdb", "both")


def test_chains_are_attached_by_id_and_placed_in_longer_sequences(cli, data):
    cli("createdb", data / "structures", "chains")
    chains = stored("chains")
    syntaxin = gemmi.one_letter_code(
        gemmi.read_structure(str(data / "structures/2XHE.cif.gz")).entities[1].full_sequence
    )
    proteins = {"2xhe_B": syntaxin, "sp|A1L190|SYCE3": chains["AF-A1L190-F1-model_v6"][0], "1GBT": chains["1LCD"][0]}
    cli("createdb", write_proteins("in.fasta", {name: own.encode() for name, own in proteins.items()}), "D")
    cli("addcoordinates", "D", data / "structures")
    assert "match no protein by id and sequence: 1A8O, 1AS5, 1GBT" in cli.err
    (_, placed), (_, model), (_, none) = stored("D").values()
    assert (len(placed), len(none)) == (279, 0)
    np.testing.assert_equal(placed[np.isfinite(placed[:, 0])], chains["2XHE_B"][1])
    np.testing.assert_equal(model, chains["AF-A1L190-F1-model_v6"][1])
    assert "no chain has the id" in cli.error("addcoordinates", "D", data / "structures/1A8O.cif.gz")

    for scoring in ("codes", "tmalign"):
        options = "--model", MODEL, "--format-output", SCORES, "--max-accept", 1, "--scoring", scoring
        rows = {row[0]: row[1:] for row in cli("easy-search", "D", "chains", "-", *options)}
        assert rows["1GBT"] == ["1LCD", *["nan"] * 5]
        assert rows["2xhe_B"][0] == "2XHE_B"
        assert float(rows["2xhe_B"][2]) > 0.9


def test_tmalign_agrees_with_the_program(cli, data):
    program("TMalign")
    folder = write_test_structures(Path("files"), data, 4)
    cli("createdb", folder, "D")
    cli("prefilter", "D", "D", "pairs", "--preset", "fast", "--model", MODEL)
    cli("align", "D", "D", "pairs", "aligned", "--scoring", "tmalign", "--threads", 2)
    rows = cli("convertalis", "D", "D", "aligned", "-", "--format-output", "query,target,raw,qtmscore,ttmscore,rmsd")
    assert len(rows) == 16
    for query, target, *scores in rows:
        expected = by_tmalign(folder, query, target)
        *tm_scores, rmsd = map(float, scores)
        np.testing.assert_allclose(tm_scores, [np.mean(expected[:2]), *expected[:2]], atol=0.01)
        if tm_scores[0] > 0.5:  # TM-align's versions align unrelated chains differently
            assert rmsd == pytest.approx(expected[2], abs=0.01)


def test_a_search_is_realigned_with_its_evalues_kept(cli, proteases):
    words = "easy-search", "files/1GBT.cif.gz", "files", "-", "tmp", "--model", MODEL, "--format-output"
    ours, realigned = (cli(*words, f"{SCORES},evalue,cigar", *more) for more in ([], ["--scoring", "tmalign"]))
    assert ours[0][1:7] == ["1GBT", "1.000", "1.000", "1.000", "0.000", "1.000"]
    assert (realigned[1][1], realigned[1][7]) == ("4ZHL_U", ours[1][7])
    assert realigned[1][8] != ours[1][8]
    assert 0.5 < float(ours[1][3]) < float(realigned[1][3])


def test_structure_columns_are_refused_before_embedding(cli, proteases):
    write_proteins("q.fasta", {"q": b"MKLVEDRW"})
    for options in (["--format-output", "query,lddt"], ["--scoring", "tmalign"]):
        assert "q.fasta has none" in cli.error("easy-search", "q.fasta", "P", "-", *options, status=2)
    assert not list(Path("P").glob("embedding-*"))


def test_the_report_draws_the_chains_on_each_other(cli, proteases, browser):
    cli("easy-search", "files/1GBT.cif.gz", "P", "report.html", "--model", MODEL, "--format-mode", 3)
    browser.get(Path("report.html").absolute().as_uri() + "#1")
    WebDriverWait(browser, 10).until(lambda _: browser.all(".hit"))
    browser.all(".hit")[1].click()
    (canvas,) = browser.all("canvas")
    before = canvas.screenshot_as_png
    ActionChains(browser).drag_and_drop_by_offset(canvas, 40, 10).perform()
    assert canvas.screenshot_as_png != before
    packed = browser.all("script[type='text/plain']")[0].get_attribute("textContent")
    hits = json.loads(zlib.decompress(base64.b64decode(packed)))
    query, target = map(np.array, hits[1]["structure"]["chains"])
    assert np.median(np.linalg.norm(query[:, None] - target, axis=2).min(axis=1)) < 15  # tenths of an angstrom


@given(st.lists(st.sampled_from([(True, True), (True, False), (False, True)]), min_size=1))
def test_gapped_rows_have_the_given_pairs(columns):
    def pairs_of(used):
        return (used.cumsum(axis=1) - 1)[:, used.all(axis=0)]

    used = np.array(columns).T
    made = gapped(pairs_of(used), used.sum(axis=1).tolist())
    np.testing.assert_equal((pairs_of(made), made.sum(axis=1)), (pairs_of(used), used.sum(axis=1)))


@given(st.integers(0, 10**6))
def test_lddt_follows_its_definition(seed):
    rng = np.random.default_rng(seed)
    query = rng.normal(0, 2.2, (30, 3)).cumsum(axis=0).astype(np.float32)
    target, is_aligned = (
        query + rng.normal(0, 1, query.shape).astype(np.float32),
        np.arange(30) % rng.integers(2, 9) > 0,
    )
    first, second = (np.linalg.norm(points[:, None] - points, axis=2) for points in (query, target))
    is_near = (first < 15) & (first > 0)
    kept = np.mean([abs(first - second) < limit for limit in (0.5, 1, 2, 4)], axis=0) * is_near * is_aligned
    expected = (kept.sum(axis=1) / is_near.sum(axis=1))[is_aligned].mean()
    assert lddt(query, target, np.where(is_aligned, np.arange(30), -1)) == pytest.approx(expected, abs=0.002)


def test_the_golden_coordinates_are_read():
    found = {name: points for name, (_, points) in stored(ROOT / "formats/golden-2/structures").items() if len(points)}
    np.testing.assert_equal(found, {"peptide": np.float32([[0, 0, 0], [3.8, 0, 0], [5, 3.6, 0]])})
