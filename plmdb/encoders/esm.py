"""ESM-2 and ESM-1b on the CPU: a packed int8 forward pass that stops at the last layer used."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plmdb.encoders.checkpoints import VOCABULARY, EsmShape
from plmdb.encoders.esm_weights import PackedEsm, Tables
from plmdb.encoders.pieces import PIECE_TOKENS
from plmdb.kernels.transformer import Workspace, run_layer, workspace

_TOKENS = np.full(256, VOCABULARY.index(b"X"), np.intp)
_TOKENS[list(VOCABULARY)] = range(len(VOCABULARY))
_TOKEN_DROPOUT_SCALE = 0.88  # ESM rescales inputs as if 12% were masked, also at inference
_FIRST_POSITION = 2  # ESM-1b counts positions from its padding index + 1

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


def tokenise(pieces: Sequence[bytes]) -> tuple[Indices, Indices, Indices]:
    """The pieces back to back, each between a start and an end token: tokens, bounds, positions."""
    text = b"".join(b"^" + piece + b"$" for piece in pieces)
    bounds = np.cumsum([0, *(len(piece) + 2 for piece in pieces)])
    positions = np.arange(len(text)) - np.repeat(bounds[:-1], np.diff(bounds))
    return _TOKENS[np.frombuffer(text, np.uint8)], bounds, positions


def layer_norm(values: Floats, epsilon: float = 1e-5) -> Floats:
    centred: Floats = values - values.mean(axis=-1, keepdims=True)
    centred /= np.sqrt(np.einsum("...i,...i", centred, centred) / values.shape[-1] + epsilon)[..., None]
    return centred


def _norm(shape: EsmShape, tables: Tables, name: str, values: Floats) -> Floats:
    if f"{name}.weight" not in tables:
        return values
    return layer_norm(values, shape.epsilon) * tables[f"{name}.weight"] + tables[f"{name}.bias"]


def input_states(shape: EsmShape, tables: Tables, tokens: Indices, positions: Indices) -> Floats:
    inputs = (tables["tokens"] * np.float32(_TOKEN_DROPOUT_SCALE if shape.token_dropout else 1))[tokens]
    if not shape.rotary:
        inputs += tables["positions"][positions + _FIRST_POSITION]
    return _norm(shape, tables, "norm_before", inputs)


def rotary_tables(shape: EsmShape) -> tuple[Floats, Floats]:
    """Cosines and sines as [frequency, position]; for a model without them, no rotation."""
    frequencies = 10000.0 ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
    angles = np.outer(frequencies, np.arange(PIECE_TOKENS)) * shape.rotary
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


class EsmNetwork:
    device = "cpu"
    has_its_own_threads = False
    batch_tokens = PIECE_TOKENS

    def __init__(self, weights: PackedEsm) -> None:
        self._weights, self._shape = weights, weights.shape
        self.depth, self.width = weights.shape.depth, weights.shape.width
        self._cos, self._sin = rotary_tables(self._shape)
        self._spaces = threading.local()

    def _workspace(self) -> Workspace:
        if not hasattr(self._spaces, "workspace"):
            self._spaces.workspace = workspace(
                PIECE_TOKENS, self._shape.width, self._shape.inner_width, self._shape.head_size
            )
        space: Workspace = self._spaces.workspace
        return space

    def __call__(self, pieces: Sequence[bytes], layers: Sequence[int]) -> list[Floats]:
        tokens, bounds, positions = tokenise(pieces)
        if len(tokens) > PIECE_TOKENS:
            raise ValueError(f"a batch holds at most {PIECE_TOKENS} tokens")
        shape, tables, space = self._shape, self._weights.tables, self._workspace()
        space.hidden[:, len(tokens) :] = 0
        hidden = space.hidden[:, : len(tokens)].T
        hidden[:] = input_states(shape, tables, tokens, positions)
        states = np.empty((len(tokens), len(layers), shape.width), np.float32)
        for depth in range(1, max(layers) + 1):
            run_layer(self._weights.layers[depth - 1], bounds, self._cos, self._sin, shape.epsilon, space)
            if depth in layers:
                state = states[:, layers.index(depth)]
                state[:] = hidden
                if depth == shape.depth:
                    state[:] = _norm(shape, tables, "norm_after", state)
        return [piece[1:-1] for piece in np.split(states, bounds[1:-1])]
