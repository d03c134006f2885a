"""The forward passes against transformers and fair-esm. Only ESM-2 8M has real weights here."""

import argparse
import io
import shutil
from itertools import pairwise
from pathlib import Path

import esm
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import plmdb
from plmdb.encoders.files import locate
from plmdb.encoders.networks import load_network
from plmdb.encoders.pieces import hidden_states, split
from plmdb.encoders.registry import find_model

UBIQUITIN = b"MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
PROTEINS = [UBIQUITIN, b"M", b"MKXBUZOLE", UBIQUITIN[::-1] * 4]
ALPHABET = esm.Alphabet.from_architecture("ESM-1b")


def tokens(protein):
    return ALPHABET.get_batch_converter()([("", protein.decode())])[2]


def assert_close(model, layers, reference, tolerances):
    """Errors are relative to the spread of each layer's states."""
    for precision, tolerance in tolerances.items():
        found = hidden_states(load_network(find_model(model), "cpu", precision), PROTEINS, layers)
        for protein, states in zip(PROTEINS, found, strict=True):
            with torch.no_grad():
                expected = torch.stack([reference(protein)[layer][0, 1:-1] for layer in layers], 1).numpy()
            assert ((states - expected).std(axis=(0, 2)) / expected.std(axis=(0, 2))).max() < tolerance


@pytest.fixture
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PLMDB_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.mark.kernel
def test_real_esm2_matches_transformers():
    model = transformers.EsmModel.from_pretrained(locate(find_model("esm2-8m")), add_pooling_layer=False)
    reference = lambda protein: model(tokens(protein), output_hidden_states=True).hidden_states  # noqa: E731
    assert_close("esm2-8m", [1, 5, 6], reference, {"fast": 0.08, "float32": 2e-3})


@pytest.mark.kernel
def test_a_protein_does_not_depend_on_its_batch():
    network = load_network(find_model("esm2-8m"))
    for protein, together in zip(PROTEINS, hidden_states(network, PROTEINS, [5]), strict=True):
        assert np.array_equal(hidden_states(network, [protein], [5])[0], together)


@given(st.integers(1, 100_000) | st.integers(1000, 2000))
def test_pieces_cover_every_residue_once_with_context(length):
    pieces = split(length)
    kept = [range(piece.start, piece.stop)[piece.kept] for piece in pieces]
    assert (kept[0].start, kept[-1].stop) == (0, length)
    assert all(a.stop == b.start for a, b in pairwise(kept))
    assert all(piece.stop - piece.start <= 1022 for piece in pieces)
    assert all(piece.kept.start >= 64 for piece in pieces[1:])


def randomised(model):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1 if "norm" in name.lower() and name.endswith("weight") else 0, 0.1)
    return model.eval()


@pytest.mark.usefixtures("_own_cache")
@pytest.mark.parametrize("weights_file", ["model.safetensors", "pytorch_model.bin"])
def test_esm1b_folder_matches_transformers(weights_file):
    config = transformers.EsmConfig(
        vocab_size=33, hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=128,
        max_position_embeddings=1026, emb_layer_norm_before=True, token_dropout=True, pad_token_id=1, mask_token_id=32,
    )  # fmt: skip
    model = randomised(transformers.EsmForMaskedLM(config))
    model.save_pretrained("tiny")
    if weights_file.endswith(".bin"):
        Path("tiny/model.safetensors").unlink()
        torch.save(model.state_dict(), f"tiny/{weights_file}")
    reference = lambda protein: model(tokens(protein), output_hidden_states=True).hidden_states  # noqa: E731
    assert_close("tiny", [1, 2], reference, {"fast": 0.05, "float32": 1e-4})


@pytest.mark.usefixtures("_own_cache")
@pytest.mark.parametrize("generation", ["esm1b", "esm2"])
def test_fair_esm_checkpoints_match_fair_esm(generation):
    sizes = {"layers": 2, "embed_dim": 48, "attention_heads": 2, "ffn_embed_dim": 192}
    saved = argparse.Namespace(token_dropout=True, **{f"encoder_{name}": size for name, size in sizes.items()})
    if generation == "esm2":
        model, content = esm.ESM2(2, 48, 2), {"cfg": {"model": saved}}
    else:
        saved.arch, saved.max_positions = "roberta_large", 1024
        model = esm.ProteinBertModel(argparse.Namespace(**vars(saved), **sizes, emb_layer_norm_before=True), ALPHABET)
        content = {"args": saved}
    content["model"] = {f"encoder.sentence_encoder.{k}": v for k, v in randomised(model).state_dict().items()}
    torch.save(content, f"{generation}_tiny.pt")
    theirs = esm.pretrained.load_model_and_alphabet_core(f"{generation}_tiny", content)[0].eval()
    reference = lambda protein: theirs(tokens(protein), repr_layers=[1, 2])["representations"]  # noqa: E731
    assert_close(f"{generation}_tiny.pt", [1, 2], reference, {"fast": 0.05, "float32": 1e-4})


@pytest.mark.usefixtures("_own_cache")
def test_prott5_matches_transformers():
    model = transformers.T5EncoderModel(
        transformers.T5Config(vocab_size=128, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4)
    )
    model.eval().save_pretrained("t5")
    letters, proto = "ALGVSREDTIPKFQNYMHWCXBOUZ", io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(letters)] * 10), model_writer=proto, model_type="word", vocab_size=28,
        pad_id=0, eos_id=1, unk_id=2, bos_id=-1, minloglevel=2,
    )  # fmt: skip
    Path("t5/spiece.model").write_bytes(proto.getvalue())
    ids = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue()).encode(" ".join("MKXXXXXLE"))
    assert len(set(ids)) == 5
    expected = model(torch.tensor([[*ids, 1]])).last_hidden_state[0, :-1].mean(0).detach().numpy()
    Path("in.fasta").write_text(">a\nmkxbuzole\n")
    plmdb.createdb("in.fasta", "DB")
    plmdb.embeddb("DB", model="t5", export="out.npy")
    np.testing.assert_allclose(np.load("out.npy")[0], expected, atol=1e-5)


def test_a_copy_of_a_named_model_takes_its_name():
    shutil.copytree(locate(find_model("esm2-8m")), "my copy")
    assert find_model("my copy").name == "esm2-8m"


class Hostile:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_code_in_a_checkpoint_does_not_run():
    torch.save({"model": Hostile()}, "bad.pt")
    with pytest.raises(plmdb.PlmdbError, match="unsafe"):
        find_model("bad.pt")
    assert not Path("ran").exists()
