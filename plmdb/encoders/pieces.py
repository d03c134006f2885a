"""Feed proteins of any length to a model that takes 1,022 residues at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched
from plmdb.encoders.networks import Network
from plmdb.storage.scratch import zeros

PIECE_TOKENS = 1024
_PIECE_RESIDUES = PIECE_TOKENS - 2
_OVERLAP = 128


class Piece(NamedTuple):
    """Residues start..stop are embedded together; `kept` is the part of them that is used."""

    start: int
    stop: int
    kept: slice


def split(length: int) -> list[Piece]:
    """Overlapping pieces of about equal length whose kept parts cover each residue once."""
    count = max(1, -((_OVERLAP - length) // (_PIECE_RESIDUES - _OVERLAP)))
    edges = [(length - _OVERLAP) * i // count for i in range(count + 1)]
    pieces = []
    for i in range(count):
        start, stop = edges[i], edges[i + 1] + _OVERLAP
        left, right = (i > 0) * _OVERLAP // 2, (i < count - 1) * _OVERLAP // 2
        pieces.append(Piece(start, stop, slice(left, stop - start - right)))
    return pieces


def hidden_states(network: Network, proteins: Sequence[bytes], layers: Sequence[int]) -> list[NDArray[np.float32]]:
    """Each protein's states as [residue, layer, feature]."""
    jobs = [(i, piece) for i, protein in enumerate(proteins) for piece in split(len(protein))]
    found = [zeros((len(protein), len(layers), network.width), np.float32) for protein in proteins]
    for batch in batched(jobs, lambda job: job[1].stop - job[1].start + 2, network.batch_tokens):
        states = network([proteins[i][piece.start : piece.stop] for i, piece in batch], layers)
        for (i, piece), state in zip(batch, states, strict=True):
            found[i][piece.start : piece.stop][piece.kept] = state[piece.kept]
    return found
