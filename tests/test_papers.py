"""The papers' methods against independent implementations, and imported embeddings."""

import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from Bio import Align
from conftest import EXAMPLES, MODEL, program

from benchmarks.common import read_proteins, write_proteins
from plmdb.scoring.alignment import BLOSUM62, Residues
from plmdb.scoring.blosum import karlin_altschul

QUERY, TARGET = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"


def write_h5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def test_plmalign_gives_the_optimal_path_on_real_prott5_embeddings(cli, data):
    write_h5("residues.h5", dict(np.load(data / "plmalign/prott5_residues.npz")))
    cli("createdb", data / "plmalign/proteins.fasta", "DB")
    cli("embeddb", "DB", "--model", "prott5", "--from", "residues.h5", "--store-residues")
    rows = cli("easy-search", "DB", "DB", "-", "--scoring", "plmalign", "--mode", "global")
    scores = [float(row[11]) for row in rows if row[0] == "P0AD96"]
    np.testing.assert_allclose(scores, [35.781, 5.888, 5.374, 3.990, 2.869], atol=0.01)


@pytest.mark.parametrize("mode", ["local", "global"])
def test_blosum62_scores_equal_biopythons_on_real_pairs(cli, mode):
    proteins = read_proteins(TARGET)
    write_h5("any.h5", {name: np.ones(4) for name in proteins})
    cli("createdb", TARGET, "DB")
    cli("embeddb", "DB", "--model", "prott5", "--from", "any.h5")
    rows = cli("easy-search", "DB", "DB", "-", "-e", 1e9, "--mode", mode, "--format-output", "query,target,raw")
    theirs = Align.PairwiseAligner(
        mode=mode,
        substitution_matrix=Align.substitution_matrices.load("BLOSUM62"),
        open_gap_score=-12,
        extend_gap_score=-1,
    )
    assert len(rows) == len(proteins) ** 2 >= 1000
    assert [float(row[2]) for row in rows] == [
        theirs.score(*(proteins[name].decode() for name in row[:2])) for row in rows
    ]


def test_karlin_altschul_evalues_count_the_hits_between_shuffled_proteins():
    rng, letters = np.random.default_rng(0), np.frombuffer(b"".join(read_proteins(TARGET).values()), np.uint8)
    targets, starts, lengths = Residues.plain(rng.choice(letters, 60_000)), np.arange(0, 60_000, 300), np.full(200, 300)
    aligners = (BLOSUM62.aligner(Residues.plain(rng.choice(letters, 300))) for _ in range(200))
    evalues = np.exp([karlin_altschul(own.scores(targets, starts, lengths), 300, 60_000, 200) for own in aligners])
    for cutoff in (0.1, 1):
        assert cutoff / 2 < (evalues <= cutoff).sum() / 200 < cutoff * 2


@pytest.fixture
def means(cli):
    """Random vectors, imported as ESM-1b's, and a checkpoint laid out as PLMSearch's is."""
    rng, names = np.random.default_rng(0), list(read_proteins(TARGET))
    vectors = rng.normal(0.3, 0.3, (len(names), 16)).astype(np.float32)
    vectors[1] = vectors[0] + 0.01
    for name, vector in zip(names, vectors, strict=True):
        Path("extracted").mkdir(exist_ok=True)
        content = {"label": name, "mean_representations": {0: torch.zeros(16), 33: torch.from_numpy(vector)}}
        torch.save(content, f"extracted/{name} a description.pt")
    weight, bias = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in ((16, 16), 16))
    torch.save(
        {"projection_linear.weight": torch.tensor(weight), "projection_linear.bias": torch.tensor(bias)}, "ss.sav"
    )
    cli("createdb", TARGET, "DB")
    cli("embeddb", "DB", "--model", "esm1b", "--from", "extracted")
    return names, vectors, weight, bias


@pytest.mark.parametrize("measure", ["cosine", "euclidean", "plmsearch", "tmscore"])
def test_similarities_follow_their_formulas(cli, means, measure):
    names, vectors, weight, bias = means
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosine, tm = directions @ directions.T, 1 / (1 + np.exp(-(vectors @ weight.T + bias) @ vectors.T))
    expected = {
        "cosine": cosine,
        "euclidean": 1 / (1 + np.linalg.norm(vectors[:, None] - vectors, axis=2)),
        "plmsearch": np.where(cosine > 0.995, cosine, cosine * tm),
        "tmscore": tm,
    }[measure]
    cli("predict", "DB", "DB", "all", "--similarity", measure, "--predictor", "ss.sav")
    rows = cli("convertalis", "DB", "DB", "all", "-")
    assert len(rows) == len(names) ** 2
    for query, target, similarity, predicted in rows:
        pair = names.index(query), names.index(target)
        assert (float(similarity), float(predicted)) == pytest.approx((expected[pair], tm[pair]), abs=1e-3)


def test_the_plmsearch_preset_says_where_to_get_its_predictor(cli):
    assert "zenodo.org/records/11480660" in cli.error("easy-search", QUERY, TARGET, "out", "--preset", "plmsearch")


def test_vectors_export_and_import(cli, means):
    names, vectors, *_ = means
    cli("embeddb", "DB", "--export", "out.h5")
    cli("createdb", TARGET, "again")
    cli("embeddb", "again", "--model", "esm1b", "--from", "out.h5", "--export", "out.npy")
    assert np.array_equal(np.load("out.npy"), vectors)
    assert Path("out.ids").read_text().split() == names


def test_uniprots_accessions_match_and_missing_proteins_are_embedded(cli):
    names = list(read_proteins(QUERY))
    write_h5("per-protein.h5", {name.split("|")[1]: np.ones(320, np.float16) for name in names[1:]})
    cli("createdb", QUERY, "DB")
    cli("embeddb", "DB", "--model", MODEL, "--from", "per-protein.h5", "--export", "out.npy")
    assert f"lacks 1 proteins, which will be embedded: {names[0]}" in cli.err
    assert (np.load("out.npy").std(axis=1) > 0).tolist() == [True] + [False] * len(names[1:])


@pytest.mark.parametrize("preset", ["plmsearch", "knn"])
def test_a_preset_runs_on_esm2_and_equals_its_steps(cli, databases, preset):
    options, columns = (["--preset", preset, "--model", MODEL], ["--format-output", "query,target,bits,similarity"])
    expected = cli("easy-search", QUERY, TARGET, "-", *options, *columns)
    assert len(expected) > 3
    assert preset == "knn" or min(float(row[3]) for row in expected) >= 0.3
    for database in "QT":
        cli("embeddb", database, *options, "--store-residues")
    cli("prefilter", "Q", "T", "pref", *options)
    cli("predict", "Q", "T", "pref", "pred", *options)
    cli("align", "Q", "T", "pred", "aln", *options)
    assert "Embedding" not in cli.err
    assert cli("convertalis", "Q", "T", "aln", "-", *columns) == expected


def test_combining_with_mmseqs(cli):
    subprocess.run(
        [program("mmseqs"), "easy-search", QUERY, TARGET, "theirs", "mm", "-e", "1000", "-s", "7.5", "-v", "1"],
        check=True,
    )
    theirs = [line.split("\t") for line in Path("theirs").read_text().splitlines()]
    query = theirs[0][0]
    theirs = {row[1]: float(row[10]) for row in theirs if row[0] == query}

    def hits(*options):
        options = ["--preset", "knn", "--model", MODEL, "--dialect", "mmseqs", "--max-seqs", 12, *options]
        rows = cli(
            "easy-search", QUERY, TARGET, "-", "tmp", "--format-output", "query,target,evalue,similarity", *options
        )
        return {row[1]: (float(row[2]), float(row[3])) for row in rows if row[0] == query}

    near, merged, appended = (
        hits(),
        hits("--mmseqs-hits", "theirs"),
        hits("--mmseqs-hits", "theirs", "--combine", "append"),
    )
    assert {name: own[0] for name, own in merged.items()} == pytest.approx(
        {n: own[0] for n, own in near.items()} | theirs
    )
    assert [own[0] for own in merged.values()] == sorted(own[0] for own in merged.values())
    sure = [name for name, evalue in theirs.items() if evalue < 0.1]
    assert list(appended)[: len(sure)] == sure != []
    rest = [appended[name][1] for name in list(appended)[len(sure) :]]
    assert (len(appended), rest) == (12, sorted(rest, reverse=True))


def test_a_trained_predictor_beats_a_constant_on_held_out_folds(cli, data):
    for part, count in (("train", 500), ("test", 170)):
        structures = pd.read_csv(data / f"scope/calpha_{part}.tsv.gz", sep="\t", index_col="id").seq
        write_proteins(
            f"{part}.fasta",
            structures[structures.str.len() < 400].sample(frac=1, random_state=0)[:count].map(str.encode),
        )
        cli("createdb", f"{part}.fasta", part)
        cli("embeddb", part, "--model", MODEL)
    cli("trainpredictor", "train", data / "scope/tmscores_train.tsv.gz", "mine")
    truth = pd.read_csv(data / "scope/tmscores_test.tsv.gz", sep="\t").eval("tm = (tm1 + tm2) / 2")
    for options in ([], ["--predictor", "mine"]):
        cli("predict", "test", "test", "all", *options)
        both = truth.merge(
            pd.DataFrame(cli("convertalis", "test", "test", "all", "-"), columns=["id1", "id2", "cos", "ours"])
        )
        assert (both.ours.astype(float) - both.tm).abs().mean() < 0.9 * (both.tm - both.tm.median()).abs().mean()


def test_a_fresh_calibration_finds_homologs(cli, data):
    cli("calibrate", data, "mine", "--model", MODEL, "--sample", 0.04, "--steps", 10)
    cli("createdb", TARGET, "T")
    cli("embeddb", "T", "--model", MODEL, "--calibration", "mine")
    best = cli("easy-search", QUERY, "T", "-", "--max-accept", 1, "--format-output", "theader")
    assert all(name in row[0] for row, name in zip(best, ["globin", "Glutaredoxin", "protein S8"], strict=True))


def test_reciprocal_hits_read_mmseqs_table_in_both_directions(cli, databases):
    cli("easy-search", "Q", "T", "theirs", "--scoring", "blosum62")
    options = ["-", "--scoring", "blosum62", "--format-output", "query,target"]
    assert cli("easy-rbh", "Q", "T", *options, "--mmseqs-hits", "theirs") == cli("easy-rbh", "Q", "T", *options) != []
