"""A student in torch: the first layers of an ESM-2 model, and linear heads like those of a calibration."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from plmdb.encoders.checkpoints import EsmCheckpoint
from plmdb.encoders.esm import input_states, tokenise
from plmdb.encoders.esm_weights import input_tables
from plmdb.encoders.torch_networks import esm_layers, rotations
from plmdb.storage.checked import spans

LAST_NORM = "encoder.emb_layer_norm_after"
_SHAPE_STEP = 32  # tokens. torch prepares its products anew for each shape that it has not seen


class Answers(NamedTuple):
    """For the residues of a batch, back to back."""

    codes: torch.Tensor
    whitened: torch.Tensor


class _PaddedAttention:
    """As plain products in bfloat16, which a CPU trains twice as fast as it does torch's own attention."""

    def __init__(self, lengths: NDArray[np.intp], device: str) -> None:
        padded = -(-lengths // _SHAPE_STEP) * _SHAPE_STEP
        self._lengths = padded.tolist()
        self._places = torch.from_numpy(spans(padded.cumsum() - padded, lengths)).to(device)
        # One further feature, which is 1 in each query, masks the padding without a pass over the products.
        self._mask = torch.full((padded.sum(), 1), -1e4, device=device).index_fill_(0, self._places, 0)

    def _padded(self, values: torch.Tensor, last: torch.Tensor | float) -> list[torch.Tensor]:
        """For each protein, as [head, token, feature]."""
        _, heads, size = values.shape
        padded = values.new_zeros(len(self._mask), heads, size + 8)
        padded[:, :, -1] = last
        padded[self._places, :, :size] = values
        return [part.transpose(0, 1).contiguous() for part in padded.split(self._lengths)]

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        size = queries.shape[-1]
        parts = self._padded(queries * size**-0.5, 1), self._padded(keys, self._mask), self._padded(values, 0)
        mixed = [((q @ k.mT).softmax(-1) @ v).transpose(0, 1) for q, k, v in zip(*parts, strict=True)]
        return torch.cat(mixed)[..., :size].index_select(0, self._places)


class Student:
    def __init__(self, start: EsmCheckpoint, layers: Sequence[int], device: str) -> None:
        self.shape, self.layers, self.device = replace(start.shape, depth=max(layers)), np.array(layers), device
        self.tables = input_tables(start)
        kept = tuple(f"encoder.layer.{index}." for index in range(self.shape.depth))
        self.body = {
            name: torch.tensor(start.tensor(name), device=device, requires_grad=True)
            for name in sorted(start.names)
            if name.startswith(kept) and name.endswith(("weight", "bias"))
        }
        self.fixed = {
            f"{LAST_NORM}.weight": torch.ones(self.shape.width, device=device),
            f"{LAST_NORM}.bias": torch.zeros(self.shape.width, device=device),
        }
        self.heads: dict[str, torch.Tensor] = {}
        self._is_halved = device != "cpu" or torch.ops.mkldnn._is_mkldnn_bf16_supported()  # or it would be emulated
        dtype = torch.bfloat16 if self._is_halved else torch.float32
        self._rotations = [table.to(device, dtype) for table in rotations(self.shape)]

    def _parameters(self, name: str) -> list[torch.Tensor]:
        tensors = self.fixed if name == LAST_NORM else self.body
        return [tensors[f"{name}.weight"], tensors[f"{name}.bias"]]

    def states(self, proteins: Sequence[bytes]) -> torch.Tensor:
        """Layer-normed, as [residue, layer, feature]."""
        filler = b"X" * (-sum(len(protein) + 2 for protein in [*proteins, b""]) % _SHAPE_STEP)
        tokens, bounds, positions = tokenise([*proteins, filler])
        hidden = torch.from_numpy(input_states(self.shape, self.tables, tokens, positions)).to(self.device)
        rotation = [table[positions] for table in self._rotations]

        attend = _PaddedAttention(np.diff(bounds), self.device)
        with torch.autocast(self.device, torch.bfloat16, self._is_halved):
            every = list(esm_layers(self.shape, self._parameters, hidden, rotation, attend))
        residues = np.concatenate([np.arange(start + 1, stop - 1) for start, stop in pairwise(bounds[:-1])])
        states = torch.stack([every[layer - 1] for layer in self.layers], dim=1)[residues]
        return functional.layer_norm(states, [self.shape.width])

    def __call__(self, proteins: Sequence[bytes]) -> Answers:
        states, heads = self.states(proteins), self.heads
        centred = states[:, -1] - heads["whitened_centre"]
        return Answers(states.flatten(1) @ heads["codes"] + heads["code_bias"], centred @ heads["whitened"])
