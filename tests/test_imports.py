"""Other programs' vectors, models and domains."""

import gzip
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import huggingface_hub
import numpy as np
import pytest
import torch
from conftest import MODEL
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import plmdb
from benchmarks.common import write_proteins
from plmdb.encoders.checkpoints import read_esm
from plmdb.encoders.files import Model, locate
from plmdb.encoders.registry import find_model
from plmdb.readers.annotations import read_annotations
from plmdb.readers.pfam import Families

PROTEINS = {"short": b"MKVLE" * 4, "long": b"MKVLEAGIW" * 115}


def extract(layer, key, rows_of):
    Path("extracted").mkdir()
    for name, protein in PROTEINS.items():
        torch.save({key: {layer: torch.ones(*rows_of(len(protein)), 320)}}, f"extracted/{name}.pt")
    plmdb.createdb(write_proteins("in.fasta", PROTEINS), "DB")


def test_a_middle_layer_is_not_taken_for_the_last(cli):
    extract(3, "mean_representations", lambda _: ())
    assert "--repr_layers 6" in cli.error("embeddb", "DB", "--model", MODEL, "--from", "extracted")
    assert "--repr_layers 33" in cli.error("embeddb", "DB", "--model", "esm1b", "--from", "extracted")
    assert not list(Path("DB").glob("embedding-*"))


@pytest.mark.parametrize(
    ("key", "rows_of", "is_cut"),
    [
        ("mean_representations", lambda _: (), True),
        ("representations", lambda length: (min(length, 1022),), True),
        ("representations", lambda length: (length,), False),
    ],
)
def test_what_fair_esm_cut_is_embedded_and_named(cli, key, rows_of, is_cut):
    extract(6, key, rows_of)
    cli("embeddb", "DB", "--model", MODEL, "--from", "extracted")
    assert ("will be embedded: long" in cli.err) == is_cut
    assert (plmdb.Database("DB").means().std(axis=1) > 0).tolist() == [False, is_cut]


def test_a_cut_matrix_in_hdf5_is_embedded_too(cli):
    with h5py.File("cut.h5", "w") as file:
        file["long"] = np.ones((1022, 320))
    cli("createdb", write_proteins("in.fasta", {"long": PROTEINS["long"]}), "DB")
    cli("embeddb", "DB", "--model", MODEL, "--from", "cut.h5")
    assert plmdb.Database("DB").means().std() > 0


def test_a_bfloat16_checkpoint_reads_as_torch_reads_it():
    shutil.copytree(locate(find_model(MODEL)), "half")
    tensors = {name: tensor.bfloat16() for name, tensor in load_file("half/model.safetensors").items()}
    save_file(tensors, "half/model.safetensors")
    name = "encoder.layer.2.output.dense.weight"
    assert np.array_equal(read_esm(Path("half")).tensor(name), tensors[f"esm.{name}"].float().numpy())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A model that comes only as a .bin file. Gives the list of requests."""
    requests, commit = [], "a" * 40

    def model_info(_, revision, timeout):
        requests.append(timeout)
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=n) for n in ("config.json", "pytorch_model.bin")])

    def download(_, name, revision, cache_dir):
        requests.append(name)
        for path, text in (("refs/main", commit), (f"snapshots/{commit}/{name}", "")):
            (path := Path(cache_dir, "models--lab--esm", path)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return path

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return requests


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_cached_bin_model_needs_no_network(hub, monkeypatch, is_read_only):
    monkeypatch.setenv("PLMDB_CACHE", "cache")
    monkeypatch.setenv("HF_XET_CACHE", "xet")
    if is_read_only:
        Path("hub").touch()
    folders = {locate(Model("esm", "lab/esm")) for _ in range(2)}
    assert [("cache" in folder.parts) for folder in folders] == [is_read_only]
    assert hub == [30, "pytorch_model.bin", "config.json"]


def test_a_missing_torch_is_reported_before_the_download(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(plmdb.PlmdbError, match="needs torch"):
        locate(Model("esm", "lab/esm"))
    assert hub == [30]


def test_compressed_models_may_have_any_path(cli, small):
    (folder := Path("my models; new")).mkdir()
    packed, clans = gzip.compress((small / "models.hmm").read_bytes()), ["--clans", small / "models.dat"]
    (folder / "Pfam A.hmm.gz").write_bytes(packed)
    cli("createdb", small / "in.fasta", "DB")
    for cut in (len(packed) // 2, -4):
        Path("cut.hmm.gz").write_bytes(packed[:cut])
        assert "cut.hmm.gz: " in cli.error("pfamannotate", "DB", "--hmm", "cut.hmm.gz", *clans)
    cli("pfamannotate", "DB", "--hmm", folder / "Pfam A.hmm.gz", *clans, "--tsv", "found.tsv")
    assert Path("found.tsv").read_text() == (small / "domains.tsv").read_text()


def domtblout_line(is_scan, accession, model_length=15):
    sides = ["short - 20", f"Lasso {accession} {model_length}"]
    return " ".join(sides[:: -1 if is_scan else 1]) + " 1e-9 30 0.1 1 1 1e-9 1e-9 30 0.1 1 8 2 9 1 9 0.90 -\n"


@pytest.mark.parametrize("is_scan", [False, True])
@pytest.mark.parametrize("accession", ["-", "TIGR00001.1"])
def test_a_domtblout_of_other_models_imports_by_name(cli, is_scan, accession):
    cli("createdb", write_proteins("in.fasta", PROTEINS), "DB")
    Path("found").write_text(domtblout_line(is_scan, accession))
    cli("pfamannotate", "DB", "--from", "found", "--tsv", "ours.tsv")
    Path("ours.tsv").write_text(Path("ours.tsv").read_text().replace("\n", "\t\n"))  # as a spreadsheet may save it
    (row,) = cli("pfamannotate", "DB", "--from", "ours.tsv", "--tsv", "-")
    assert row[:4] == ["short", "Lasso", "2", "9"]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(["NF1.2", "K00001"]), st.integers(8, 99)), min_size=1))
def test_each_line_of_joined_domtblouts_shows_its_direction(lines):
    Path("found").write_text("".join(domtblout_line(*line) for line in lines))
    ((row, domains),) = read_annotations("found", Families(), [b"other", b"short"])
    assert (row, {domain[:3] for domain in domains}) == (1, {("Lasso", 2, 9)})
