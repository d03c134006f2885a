"""Choose how a model runs: int8 kernels on the CPU, or torch."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched
from plmdb.encoders.checkpoints import read_esm
from plmdb.encoders.files import Model, is_t5, locate, weight_digests
from plmdb.encoders.registry import same_model
from plmdb.errors import PlmdbError, require
from plmdb.gpu import GpuError, fall_back, gpu_errors
from plmdb.options import Precision


class Network(Protocol):
    depth: int
    width: int
    device: str
    batch_tokens: int
    has_its_own_threads: bool  # whether one call already uses the whole CPU or GPU

    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        """Each piece's states after `layers`, counted from 1, as [residue, layer, feature]."""


def _has_driver() -> bool:
    """Looking for it first spares importing torch."""
    return any(map(Path.exists, map(Path, ["/dev/nvidiactl", "/dev/dxg"]))) and bool(importlib.util.find_spec("torch"))


@cache  # to try the GPU, and warn, only once
def choose_device(gpu: bool | None) -> str:
    """With `gpu` None, a GPU if there is one that works."""
    if not (_has_driver() if gpu is None else gpu):
        return "cpu"
    torch = require("torch", "torch")
    if not torch.cuda.is_available():
        if gpu:
            raise PlmdbError("--gpu 1: torch finds no CUDA device; use --gpu 0")
        return "cpu"
    try:
        with gpu_errors():
            ones = torch.ones((8, 8), dtype=torch.float16, device="cuda")
            (ones @ ones).sum().item()
    except GpuError as error:
        fall_back(error, gpu)
        return "cpu"
    return "cuda"


class GpuNetwork:
    """Halves its batches whenever memory runs out. If one piece is too much, it raises `GpuError`."""

    has_its_own_threads = True

    def __init__(self, network: Network) -> None:
        self._network = network
        self.depth, self.width, self.device = network.depth, network.width, network.device
        self.batch_tokens = network.batch_tokens

    def _batch(self, pieces: list[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        import torch

        try:
            return self._network(pieces, layers)
        except torch.OutOfMemoryError:
            if len(pieces) == 1:
                raise
        # Only here, after the traceback has let go of its tensors, is their memory free.
        torch.cuda.empty_cache()
        self.batch_tokens = sum(map(_tokens, pieces)) // 2
        return self(pieces, layers)

    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        with gpu_errors():
            batches = batched(pieces, _tokens, self.batch_tokens)
            return [states for batch in batches for states in self._batch(batch, layers)]


def _tokens(piece: bytes) -> int:
    return len(piece) + 2


def _checked_path(model: Model) -> Path:
    path = locate(model)
    weights, inputs = weight_digests(path)
    if not same_model(model, replace(model, weights=weights, inputs=inputs)):
        raise PlmdbError(f"{path}: these are not the weights of {model.name} that were used before; restore them")
    return path


def _torch_network(path: Path, device: str, half: bool) -> Network:
    from plmdb.encoders import torch_networks

    if is_t5(path):
        return torch_networks.T5Network(path, device, half)
    return torch_networks.TorchEsmNetwork(read_esm(path), device, half)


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
    if device == "cpu":
        return _torch_network(path, device, half=False)
    with gpu_errors():
        return GpuNetwork(_torch_network(path, device, half=precision == "fast"))
