"""Networks in device-neutral torch: ESM for GPUs and for float32, and ProtT5."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from plmdb.encoders.checkpoints import EsmCheckpoint
from plmdb.encoders.esm import input_states, rotary_tables, tokenise
from plmdb.encoders.esm_weights import input_tables
from plmdb.encoders.pieces import PIECE_TOKENS
from plmdb.errors import PlmdbError


class TorchEsmNetwork:
    has_its_own_threads = True

    def __init__(self, checkpoint: EsmCheckpoint, device: str, half: bool) -> None:
        self._checkpoint, self._shape, self._tables = checkpoint, checkpoint.shape, input_tables(checkpoint)
        self.device, self._dtype = device, torch.float16 if half else torch.float32
        self._tensors: dict[str, torch.Tensor] = {}
        self._rotary = [self._moved(np.tile(table.T, 2)[:, None]) for table in rotary_tables(self._shape)]
        self.depth, self.width = self._shape.depth, self._shape.width
        self.batch_tokens = PIECE_TOKENS * (1 if device == "cpu" else 16)

    def _moved(self, array: NDArray[np.float32]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, self._dtype)

    def _parameters(self, name: str) -> list[torch.Tensor]:
        """Loaded on first use, so layers past the last one used never reach the device."""
        keys = [f"encoder.{name}.weight", f"encoder.{name}.bias"]
        self._tensors |= {key: self._moved(self._checkpoint.tensor(key)) for key in keys if key not in self._tensors}
        return [self._tensors[key] for key in keys]

    def _norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        weight, bias = self._parameters(name)
        return functional.layer_norm(values, [self._shape.width], weight, bias, self._shape.epsilon)

    def _linear(self, name: str, values: torch.Tensor) -> torch.Tensor:
        return functional.linear(values, *self._parameters(name))

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
        tokens, bounds, positions = tokenise(pieces)
        hidden = self._moved(input_states(self._shape, self._tables, tokens, positions))
        offsets, lengths = torch.from_numpy(bounds).to(self.device), np.diff(bounds).tolist()
        cos, sin = (table[torch.from_numpy(positions).to(self.device)] for table in self._rotary)

        def heads(name: str, values: torch.Tensor, rotate: bool) -> torch.Tensor:
            x = self._linear(name, values).unflatten(1, (-1, self._shape.head_size))
            if rotate:
                low, high = x.chunk(2, dim=-1)
                x = x * cos + torch.cat([-high, low], dim=-1) * sin
            jagged = torch.nested.nested_tensor_from_jagged(
                x, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
            )
            return jagged.transpose(1, 2)

        states = {}
        for index in range(max(layers)):
            layer = f"layer.{index}"
            normed = self._norm(f"{layer}.attention.LayerNorm", hidden)
            q, k, v = (heads(f"{layer}.attention.self.{x}", normed, x != "value") for x in ("query", "key", "value"))
            attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).values().flatten(1)
            hidden = hidden + self._linear(f"{layer}.attention.output.dense", attended)
            inner = self._linear(f"{layer}.intermediate.dense", self._norm(f"{layer}.LayerNorm", hidden))
            hidden = hidden + self._linear(f"{layer}.output.dense", functional.gelu(inner))
            if index + 1 in layers:
                states[index + 1] = self._norm("emb_layer_norm_after", hidden) if index + 1 == self.depth else hidden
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
