"""Networks in device-neutral torch: ESM for GPUs and for float32, and ProtT5."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from plmdb.encoders.checkpoints import EsmCheckpoint, EsmShape
from plmdb.encoders.esm import input_states, rotary_tables, tokenise
from plmdb.encoders.esm_weights import input_tables
from plmdb.encoders.pieces import PIECE_TOKENS
from plmdb.errors import PlmdbError

Parameters = Callable[[str], Sequence[torch.Tensor]]  # the weight and the bias of a part, by its name
Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]  # all as [token, head, feature]


def rotations(shape: EsmShape) -> list[torch.Tensor]:
    """Cosines and sines as [position, 1, feature]."""
    return [torch.from_numpy(np.tile(table.T, 2)[:, None]) for table in rotary_tables(shape)]


def esm_layers(
    shape: EsmShape, parameters: Parameters, hidden: torch.Tensor, rotation: Sequence[torch.Tensor], attend: Attention
) -> Iterator[torch.Tensor]:
    """The states of packed proteins after each layer, as [token, feature]."""

    def norm(name: str, values: torch.Tensor) -> torch.Tensor:
        weight, bias = parameters(name)
        return functional.layer_norm(values, [shape.width], weight, bias, shape.epsilon)

    def linear(name: str, values: torch.Tensor) -> torch.Tensor:
        return functional.linear(values, *parameters(name))

    def heads(name: str, values: torch.Tensor, rotate: bool) -> torch.Tensor:
        x = linear(name, values).unflatten(1, (-1, shape.head_size))
        if not rotate:
            return x
        low, high = x.chunk(2, dim=-1)
        return x * rotation[0] + torch.cat([-high, low], dim=-1) * rotation[1]

    for index in range(shape.depth):
        layer = f"encoder.layer.{index}"
        normed = norm(f"{layer}.attention.LayerNorm", hidden)
        q, k, v = (heads(f"{layer}.attention.self.{x}", normed, x != "value") for x in ("query", "key", "value"))
        hidden = hidden + linear(f"{layer}.attention.output.dense", attend(q, k, v).flatten(1))
        inner = linear(f"{layer}.intermediate.dense", norm(f"{layer}.LayerNorm", hidden))
        hidden = hidden + linear(f"{layer}.output.dense", functional.gelu(inner))
        yield norm("encoder.emb_layer_norm_after", hidden) if index + 1 == shape.depth else hidden


class TorchEsmNetwork:
    has_its_own_threads = True

    def __init__(self, checkpoint: EsmCheckpoint, device: str, half: bool) -> None:
        self._checkpoint, self._shape, self._tables = checkpoint, checkpoint.shape, input_tables(checkpoint)
        self.device, self._dtype = device, torch.float16 if half else torch.float32
        self._tensors: dict[str, torch.Tensor] = {}
        self._rotations = [table.to(device, self._dtype) for table in rotations(self._shape)]
        self.depth, self.width = self._shape.depth, self._shape.width
        self.batch_tokens = PIECE_TOKENS * (1 if device == "cpu" else 16)

    def _moved(self, array: NDArray[np.float32]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, self._dtype)

    def _parameters(self, name: str) -> list[torch.Tensor]:
        """Loaded on first use, so layers past the last one used never reach the device."""
        keys = [f"{name}.weight", f"{name}.bias"]
        self._tensors |= {key: self._moved(self._checkpoint.tensor(key)) for key in keys if key not in self._tensors}
        return [self._tensors[key] for key in keys]

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        tokens, bounds, positions = tokenise(pieces)
        hidden = self._moved(input_states(self._shape, self._tables, tokens, positions))
        offsets, lengths = torch.from_numpy(bounds).to(self.device), np.diff(bounds).tolist()
        rotation = [table[torch.from_numpy(positions).to(self.device)] for table in self._rotations]

        def jagged(x: torch.Tensor) -> torch.Tensor:
            nested = torch.nested.nested_tensor_from_jagged(
                x, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
            )
            return nested.transpose(1, 2)

        def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            return functional.scaled_dot_product_attention(jagged(q), jagged(k), jagged(v)).transpose(1, 2).values()

        every = esm_layers(self._shape, self._parameters, hidden, rotation, attend)
        states = {layer: state for layer, state in enumerate(islice(every, max(layers)), 1) if layer in layers}
        stacked = torch.stack([states[layer] for layer in layers], dim=1).cpu().float().numpy()
        return [piece[1:-1] for piece in np.split(stacked, bounds[1:-1])]


class T5Network:
    has_its_own_threads = True
    batch_tokens = PIECE_TOKENS

    def __init__(self, folder: Path, device: str, half: bool) -> None:
        from sentencepiece import SentencePieceProcessor
        from transformers import T5EncoderModel

        self._tokeniser = SentencePieceProcessor(model_proto=(folder / "spiece.model").read_bytes(), add_eos=True)
        model = T5EncoderModel.from_pretrained(folder, dtype=torch.float16 if half else torch.float32)
        self._model, self.device = model.to(device).eval(), device
        self.depth, self.width = model.config.num_layers, model.config.d_model

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        states = []
        for piece in pieces:
            tokens = self._tokeniser.encode(" ".join(re.sub("[UZOBJ]", "X", piece.decode())))
            if len(tokens) != len(piece) + 1:
                raise PlmdbError(f"{self._model.name_or_path}: does not take one token a residue, as ProtT5 does")
            hidden = self._model(
                torch.tensor([tokens], device=self._model.device), output_hidden_states=True
            ).hidden_states
            states.append(torch.stack([hidden[layer][0, :-1] for layer in layers], dim=1).cpu().float().numpy())
        return states
