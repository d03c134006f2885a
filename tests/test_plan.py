"""Which model a name stands for, and what is planned for it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import EXAMPLES, MODEL
from safetensors.numpy import load_file, save_file

import plmdb
from plmdb.db.embeddings import Embedding
from plmdb.embedding.plan import Holdings
from plmdb.encoders import files
from plmdb.encoders.files import locate
from plmdb.encoders.registry import REGISTRY, find_model
from plmdb.options import SearchOptions
from plmdb.searching.preparing import plan_search

QUERY, TARGET = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"


@pytest.fixture(autouse=True)
def _private_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("plmdb.encoders.esm_weights.cache_path", tmp_path.joinpath)


def altered_copy(folder, tensor_name="encoder.layer.0.output.dense.bias"):
    shutil.copytree(locate(find_model(MODEL)), folder)
    tensors = load_file(path := Path(folder, "model.safetensors"))
    tensors[f"esm.{tensor_name}"] += np.random.default_rng(list(str(folder).encode())).normal(
        0, 0.02, tensors[f"esm.{tensor_name}"].shape
    )
    save_file(tensors, path)
    return folder


def planned(query, target, purpose="search", **keywords):
    return plan_search(Holdings.open(query), Holdings.open(target), SearchOptions.of(keywords), purpose)


def test_planning_writes_nothing_and_names_all_that_will_be_embedded(cli, databases):
    cli("createdb", QUERY, "new")
    before = sorted(Path().rglob("*"))
    plan = planned("new", "T", align_model="esm2-150m")
    assert sorted(Path().rglob("*")) == before
    assert plan.target.stored
    assert [(layer.name, layer.detail.codes, layer.stored) for layer in (plan.query, plan.coded_query)] == [
        ("embedding-esm2-8m", False, None),
        ("embedding-esm2-150m", True, None),
    ]
    assert (plan.scoring, plan.on_demand.model.name) == ("codes", "esm2-150m")


@pytest.mark.parametrize("tensor_name", ["encoder.layer.0.output.dense.bias", "embeddings.word_embeddings.weight"])
def test_two_models_in_folders_of_one_name_keep_their_own_layers(cli, tensor_name):
    cli("createdb", QUERY, "DB")
    models = [MODEL, *(altered_copy(f"{run}/final", tensor_name) for run in ("run1", "run2"))]
    for model in models:
        cli("embeddb", "DB", "--model", model, "--representation", "mean")
    assert Path("DB/embedding-final-mean.json").exists()
    assert len({plmdb.Database("DB").means(model).tobytes() for model in models}) == 3


def test_a_hugging_face_id_is_not_taken_for_the_model_whose_name_it_has(cli, databases, monkeypatch):
    folder, download = Path(altered_copy("hub")).absolute(), files.model_folder
    monkeypatch.setattr(
        files,
        "model_folder",
        lambda source, revision: folder if source.startswith("me/") else download(source, revision),
    )
    assert "not embedded" in cli.error("prefilter", "Q", "T", "out", "--model", f"me/{MODEL}")
    stock = Path(f"T/embedding-{MODEL}.json").read_bytes()
    cli("search", "Q", "T", "out", "--model", f"me/{MODEL}")
    assert Path(f"T/embedding-{MODEL}.json").read_bytes() == stock
    assert {embedding.encoder.model.source for embedding in Embedding.all_of("T")} == {
        f"me/{MODEL}",
        REGISTRY[MODEL].source,
    }


def test_a_local_esm1b_leaves_the_alignment_to_prott5(cli, databases):
    config = transformers.EsmConfig(
        vocab_size=33, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, pad_token_id=1
    )
    transformers.EsmForMaskedLM(config).save_pretrained("local")
    torch.save({"projection_linear.weight": torch.eye(32), "projection_linear.bias": torch.zeros(32)}, "ss.sav")
    aligners = [
        planned("Q", "T", preset="plmsearch", model=model, predictor="ss.sav").on_demand for model in ("local", MODEL)
    ]
    assert [encoder.model.name for encoder in aligners] == ["prott5", MODEL]


def test_a_column_that_cannot_be_given_is_refused_before_embedding(cli):
    words = ["easy-search", QUERY, TARGET, "-", "tmp", "--model", MODEL, "--format-output", "query,target,prefscore"]
    assert "prefscore needs" in cli.error(*words, "--similarity", "cosine", status=2)
    assert not list(Path("tmp").glob("*/embedding-*"))
    once, twice = (
        {tuple(row) for row in cli(*words, "-e", 1e4, "--max-seqs", 4, "--num-iterations", n)} for n in (1, 2)
    )
    assert once < twice
