"""Read ESM checkpoints, Hugging Face's or fair-esm's, under Hugging Face's tensor names."""

import argparse
import json
import pickle
import re
from collections.abc import Callable, Collection
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize, safe_open

from plmdb.errors import PlmdbError, require

_FAIR_ESM_NAMES = {
    r"^(encoder\.)?(sentence_encoder\.)?": "",
    r"^layers\.": "encoder.layer.",
    r"self_attn\.q_proj": "attention.self.query",
    r"self_attn\.k_proj": "attention.self.key",
    r"self_attn\.v_proj": "attention.self.value",
    r"self_attn\.out_proj": "attention.output.dense",
    "self_attn_layer_norm": "attention.LayerNorm",
    "final_layer_norm": "LayerNorm",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "^embed_tokens": "embeddings.word_embeddings",
    "^embed_positions": "embeddings.position_embeddings",
    "^emb_layer_norm_before": "embeddings.layer_norm",
    "^emb_layer_norm_after": "encoder.emb_layer_norm_after",
}
_ESM_TOKENS = 33
_SCALES, _SCALED_RUN = "_scales", 32
VOCABULARY = b"^_$?LAGVSERTIDPKQNFYMHWCXBUZO"  # the first tokens; the rest are gaps and the mask


@dataclass(frozen=True)
class EsmShape:
    depth: int
    width: int
    inner_width: int
    head_size: int
    rotary: bool
    token_dropout: bool
    epsilon: float


@dataclass(frozen=True)
class EsmCheckpoint:
    shape: EsmShape
    names: Collection[str]
    tensor: Callable[[str], NDArray[np.float32]]

    def inputs_digest(self) -> str:
        """Of what comes before the first layer. Files differ in the rows and tables that are never used."""
        used = [name for name in sorted(self.names) if name.startswith("embeddings.layer_norm.")]
        if not self.shape.rotary:
            used.append("embeddings.position_embeddings.weight")
        tables = [self.tensor("embeddings.word_embeddings.weight")[: len(VOCABULARY)], *map(self.tensor, used)]
        return xxhash.xxh3_128_hexdigest(b"".join(table.tobytes() for table in tables))

    def layers_digest(self) -> str:
        """The same for the same layers, whatever file they came in."""
        digest = xxhash.xxh3_128(repr(astuple(self.shape)).encode())
        for name in sorted(self.names):
            if name.startswith("encoder.") and name.endswith(("weight", "bias")):
                digest.update(self.tensor(name).tobytes())
        return digest.hexdigest()


def load_torch_file(path: Path) -> Any:
    """Tensors and plain containers only: nothing in the file can run."""
    torch = require("torch", "torch")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise PlmdbError(f"{path}: damaged, or holds more than tensors, which is unsafe to load") from error


def _from_torch(shape: EsmShape, tensors: dict[str, Any]) -> EsmCheckpoint:
    return EsmCheckpoint(shape, tensors, lambda name: tensors[name].detach().float().numpy())


def _read_fair_esm(path: Path) -> EsmCheckpoint:
    saved = load_torch_file(path)
    tensors = {}
    for name, tensor in saved["model"].items():
        for pattern, replacement in _FAIR_ESM_NAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    rotary = "cfg" in saved
    options = vars(saved["cfg"]["model"] if rotary else saved["args"])
    if not rotary and options["arch"] != "roberta_large":
        raise PlmdbError(f"{path}: the architecture {options['arch']} is neither ESM-1b nor ESM-2")
    options = {name.removeprefix("encoder_"): value for name, value in options.items()}
    inner_width, width = tensors["encoder.layer.0.intermediate.dense.weight"].shape
    head_size, dropout = width // options["attention_heads"], options.get("token_dropout", False)
    return _from_torch(EsmShape(options["layers"], width, inner_width, head_size, rotary, dropout, 1e-5), tensors)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (FileNotFoundError, ValueError) as error:
        raise PlmdbError(f"{folder}: no readable config.json; give a Hugging Face model's folder") from error


def _plain_name(key: str) -> str:
    """transformers saves a LayerNorm's tensors under either of two names."""
    return key.removeprefix("esm.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _from_bfloat16(tensor: dict[str, Any]) -> NDArray[np.float32]:
    """numpy lacks the type, which is the upper half of a float32."""
    return (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def _tensor_readers(path: Path) -> dict[str, Callable[[], NDArray[Any]]]:
    file = safe_open(path, "np")
    readers = {key: partial(file.get_tensor, key) for key in file.keys()}  # noqa: SIM118
    if any(file.get_slice(key).get_dtype() == "BF16" for key in readers):
        tensors = deserialize(path.read_bytes())
        readers |= {key: partial(_from_bfloat16, tensor) for key, tensor in tensors if tensor["dtype"] == "BF16"}
    return dict(readers)


def quantised(name: str, matrix: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """The two tensors that stand for it in a student's file: int8 values, and a scale for each run of them."""
    runs = matrix.reshape(-1, _SCALED_RUN)
    scales = (np.abs(runs).max(axis=1, keepdims=True) / 127).clip(1e-7).astype(np.float16)
    return {name: np.rint(runs / scales).clip(-127, 127).astype(np.int8).reshape(matrix.shape), name + _SCALES: scales}


def _as_floats(readers: dict[str, Callable[[], NDArray[Any]]], name: str) -> NDArray[np.float32]:
    values = readers[name]().astype(np.float32)
    if name + _SCALES not in readers:
        return values
    return (values.reshape(-1, _SCALED_RUN) * readers[name + _SCALES]()).reshape(values.shape)


def as_config(shape: EsmShape) -> dict[str, Any]:
    """What `_read_folder` makes this shape of."""
    return {
        "model_type": "esm",
        "vocab_size": _ESM_TOKENS,
        "num_hidden_layers": shape.depth,
        "hidden_size": shape.width,
        "intermediate_size": shape.inner_width,
        "num_attention_heads": shape.width // shape.head_size,
        "position_embedding_type": "rotary" if shape.rotary else "absolute",
        "token_dropout": shape.token_dropout,
        "layer_norm_eps": shape.epsilon,
    }


def _read_folder(folder: Path) -> EsmCheckpoint:
    config = read_config(folder)
    if config["model_type"] != "esm" or config["vocab_size"] != _ESM_TOKENS:
        raise PlmdbError(f"{folder}: plmdb runs ESM-2, ESM-1b and ProtT5 models, and this is none of them")
    shape = EsmShape(
        depth=config["num_hidden_layers"],
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        head_size=config["hidden_size"] // config["num_attention_heads"],
        rotary=config.get("position_embedding_type") == "rotary",
        token_dropout=config["token_dropout"],
        epsilon=config["layer_norm_eps"],
    )
    if files := sorted(folder.glob("model*.safetensors")):
        readers = {_plain_name(key): read for path in files for key, read in _tensor_readers(path).items()}
        return EsmCheckpoint(shape, readers, partial(_as_floats, readers))
    saved = [load_torch_file(path) for path in sorted(folder.glob("pytorch_model*.bin"))]
    if not saved:
        raise PlmdbError(f"{folder}: holds neither model.safetensors nor pytorch_model.bin")
    return _from_torch(shape, {_plain_name(key): value for part in saved for key, value in part.items()})


def read_esm(path: Path) -> EsmCheckpoint:
    try:
        checkpoint = _read_folder(path) if path.is_dir() else _read_fair_esm(path)
    except (KeyError, TypeError, SafetensorError) as error:
        raise PlmdbError(f"{path}: not a whole ESM checkpoint ({error}); download it again") from error
    shape = checkpoint.shape
    if shape.head_size < 8 or shape.head_size % 8 or shape.inner_width % 8 or shape.width % shape.head_size:
        raise PlmdbError(f"{path}: the head size and the feed-forward width must be multiples of 8")
    return checkpoint
