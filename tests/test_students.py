"""Distilling, and searching what a student embedded."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import EXAMPLES, MODEL
from hypothesis import given
from hypothesis import strategies as st

import plmdb
from benchmarks.common import embedding_of, read_proteins
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.checkpoints import _as_floats, quantised, read_esm
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.esm import layer_norm
from plmdb.encoders.files import locate, weight_digests
from plmdb.encoders.networks import load_network
from plmdb.encoders.registry import REGISTRY, find_model
from plmdb.models.heads import unit
from plmdb.models.statistics import statistics_for
from plmdb.options import DEFAULT_MODEL, PRESETS
from plmdb.parallel import Workers
from plmdb.training.distilling import trainer
from plmdb.training.distilling.lessons import Teacher
from plmdb.training.distilling.student import Student

QUERY, TARGET = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"
PROTEINS = [protein[:150] for protein in read_proteins(TARGET).values()]


def new_student():
    torch.set_num_threads(1)
    return Student(read_esm(locate(REGISTRY[MODEL])), [1, 2], "cpu")


def layers(database):
    return sorted(path.stem.removeprefix("embedding-") for path in Path(database).glob("embedding-*.json"))


@pytest.fixture(scope="module")
def mine(data, tmp_path_factory):
    """The first three layers of the 8M model, taught by all five."""
    folder = tmp_path_factory.mktemp("distilled") / "mine"
    small = {"layers": [2, 3], "residues": 20_000, "sample": 0.04, "threads": 1}
    plmdb.distil(data, folder, proteins=TARGET, model=MODEL, teacher=MODEL, **small)
    return folder


def test_a_student_in_training_gives_the_states_of_its_model():
    expected = load_network(REGISTRY[MODEL], "cpu", "float32")(PROTEINS[:3], [1, 2])
    found = new_student().states(PROTEINS[:3]).detach().numpy()
    assert np.abs(found - layer_norm(np.concatenate(expected))).mean() < 0.02


def test_training_lowers_the_loss_and_a_stopped_run_ends_with_the_same_weights(monkeypatch):
    monkeypatch.setattr(trainer, "_SAVE_SECONDS", 0)
    lessons, calls = [PROTEINS[:20], PROTEINS[20:30], PROTEINS[30:40]], itertools.count()
    examples = Teacher(Embedder(Encoder.new(REGISTRY[MODEL], None)), Path.cwd(), Workers(1)).examples

    def stopping(lesson):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return examples(lesson)

    whole, stopped, resumed = (trainer.Trainer(new_student(), examples(lessons[0]), 1e-4) for _ in range(3))
    before = whole.loss(examples(lessons[1])).item()
    whole.train(lessons, examples, Path("whole"))
    assert whole.loss(examples(lessons[1])).item() < before
    with pytest.raises(KeyboardInterrupt):
        stopped.train(lessons, stopping, Path("stopped"))
    resumed.train(lessons, stopping, Path("stopped"))
    assert next(calls) == 4
    assert all(map(torch.equal, whole.student.body.values(), resumed.student.body.values()))


@given(st.integers(0, 10**6), st.floats(1e-3, 100))
def test_stored_weights_are_within_half_a_step(seed, scale):
    matrix = np.random.default_rng(seed).normal(0, scale, (8, 64)).astype(np.float32)
    stored = {name: tensor.copy for name, tensor in quantised("matrix", matrix).items()}
    assert np.abs(_as_floats(stored, "matrix") - matrix).max() <= 0.55 * np.abs(matrix).max() / 127


def test_a_distilled_model_writes_codes_like_its_teachers(cli, databases, mine):
    assert list(mine.parent.iterdir()) == [mine]
    cli("embeddb", "Q", "--model", mine)
    student, teacher = (unit(embedding_of("Q", str(model)).layer["codes"].astype(float)) for model in (mine, MODEL))
    assert (student * teacher).sum(axis=1).mean() > 0.6
    assert "is there already" in cli.error("distil", "data", mine, "--proteins", TARGET)


def test_the_teacher_embeds_the_queries_even_without_the_students_weights(cli, databases, mine):
    shutil.copytree(mine, "copy")
    for name, fasta in (("cheap", TARGET), ("new", QUERY), ("liked", QUERY)):
        cli("createdb", fasta, name)
    cli("embeddb", "cheap", "--model", "copy")
    shutil.rmtree("copy")
    rows = cli("easy-search", "new", "cheap", "-")
    cli("embeddb", "liked", "--like", "cheap")
    assert (layers("new"), layers("liked"), layers("cheap")) == ([MODEL], [MODEL], ["copy"])
    assert rows == cli("easy-search", "Q", "cheap", "-")
    assert "Embedding" not in cli.err
    assert list(plmdb.Searcher("cheap").search(QUERY)["target"]) == [row[1] for row in rows]
    sure = {tuple(row[:2]) for row in cli("easy-search", "Q", "T", "-", "-e", 1e-6)}
    assert set() < sure <= {tuple(row[:2]) for row in rows}


def test_a_student_can_embed_the_queries_too(cli, databases, mine):
    cli("createdb", QUERY, "new")
    rows = cli("easy-search", "new", "T", "-", "--query-model", mine, "--max-accept", 1)
    assert (layers("new"), layers("T")) == (["mine"], [MODEL])
    assert [row[:2] for row in rows[1:]] == [
        row[:2] for row in cli("easy-search", "Q", "T", "-", "--max-accept", 1)[1:]
    ]
    cli("easy-search", QUERY, QUERY, "-", "--model", mine, "--query-model", mine)
    assert cli.err.count("Embedding 3 proteins") == 1
    assert "share no code space" in cli.error("search", "Q", "T", "out", "--query-model", "esm2-150m", status=2)


def test_reciprocal_hits_embed_each_side_once(cli, mine):
    assert cli("easy-rbh", QUERY, TARGET, "-", "tmp", "--model", mine)
    assert sorted(map(layers, Path("tmp").iterdir())) == [[MODEL], ["mine"]]


@pytest.mark.parametrize("preset", ["light", "medium"])
def test_a_packaged_student_is_the_registered_one_and_writes_into_the_space_of_the_default(preset):
    model = REGISTRY[PRESETS[preset]["model"]]
    assert weight_digests(locate(model)) == (model.weights, model.inputs)
    student, teacher = (Encoder.new(own, "calibrated") for own in (model, REGISTRY[DEFAULT_MODEL]))
    assert student.comparable_with(teacher)
    assert find_model(student.calibration.teaching.teacher) == teacher.model
    own = [statistics_for(query.name, model.name) for query in (model, teacher.model)]
    assert len({tuple(each.weights) for each in (*own, statistics_for(DEFAULT_MODEL, DEFAULT_MODEL))}) == 3


def test_light_with_its_own_queries_needs_no_download(cli, monkeypatch):
    monkeypatch.setattr("plmdb.encoders.files.model_folder", lambda *source: pytest.fail(f"downloaded {source}"))
    rows = cli("easy-search", QUERY, TARGET, "-", "--preset", "light", "--query-model", "student-6m")
    assert {row[0] for row in rows} == set(read_proteins(QUERY))
