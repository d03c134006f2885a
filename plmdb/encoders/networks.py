"""Choose how a model runs: int8 kernels on the CPU, or torch."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.encoders.checkpoints import read_esm
from plmdb.encoders.files import Model, is_t5, locate, weight_digests
from plmdb.encoders.registry import same_model
from plmdb.errors import PlmdbError, require
from plmdb.options import Precision


class Network(Protocol):
    depth: int
    width: int
    device: str
    batch_tokens: int
    has_its_own_threads: bool  # whether one call already uses the whole CPU or GPU

    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        """Each piece's states after `layers`, counted from 1, as [residue, layer, feature]."""


def choose_device(gpu: bool | None) -> str:
    """With `gpu` None, a GPU if there is one. Looking for its driver first spares importing torch."""
    if gpu is None:
        if not (any(map(Path.exists, map(Path, ["/dev/nvidiactl", "/dev/dxg"]))) and importlib.util.find_spec("torch")):
            return "cpu"
    elif not gpu:
        return "cpu"
    if require("torch", "torch").cuda.is_available():
        return "cuda"
    if gpu:
        raise PlmdbError("--gpu 1: torch finds no CUDA device; use --gpu 0")
    return "cpu"


def _checked_path(model: Model) -> Path:
    path = locate(model)
    weights, inputs = weight_digests(path)
    if not same_model(model, replace(model, weights=weights, inputs=inputs)):
        raise PlmdbError(f"{path}: these are not the weights of {model.name} that were used before; restore them")
    return path


@lru_cache(2)
def load_network(model: Model, device: str = "cpu", precision: Precision = "fast") -> Network:
    """`model` must be identified."""
    from plmdb.encoders import esm, esm_weights

    use_kernels = device == "cpu" and precision == "fast"
    packed = esm_weights.cache_folder(model.weights, model.inputs or weight_digests(locate(model))[1])
    if use_kernels and packed.exists():
        return esm.EsmNetwork(esm_weights.read_packed(packed))
    path = _checked_path(model)
    if use_kernels and not is_t5(path):
        esm_weights.pack(read_esm(path), packed)
        return esm.EsmNetwork(esm_weights.read_packed(packed))
    require("transformers" if is_t5(path) else "torch", "torch")
    from plmdb.encoders import torch_networks

    half = device != "cpu" and precision == "fast"
    if is_t5(path):
        return torch_networks.T5Network(path, device, half)
    return torch_networks.TorchEsmNetwork(read_esm(path), device, half)
