"""Run a model over many proteins, on all cores."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plmdb.models.encoders import Encoder
from plmdb.models.pieces import PIECE_TOKENS, hidden_states
from plmdb.parallel import batched, ordered_map, usable_cores

Reduced = TypeVar("Reduced")
_WORTH_TIMING = 3000  # residues
_PARALLEL_EFFICIENCY = 0.85


def embed_each(
    encoder: Encoder,
    layers: Sequence[int],
    proteins: Iterable[bytes],
    residues: int,
    reduce: Callable[[bytes, NDArray[np.float32]], Reduced],
    threads: int | None,
) -> Iterator[Reduced]:
    """`reduce` of each protein and its hidden states, in order."""
    threads = threads or usable_cores()
    if encoder.own_threads:
        import torch

        torch.set_num_threads(threads)

    def batches(tokens: int) -> Iterator[list[bytes]]:
        return batched(proteins, lambda protein: len(protein) + 2, tokens)

    def embed(batch: list[bytes]) -> list[tuple[bytes, NDArray[np.float32]]]:
        return list(zip(batch, hidden_states(encoder, batch, layers), strict=True))

    if encoder.own_threads:
        embedded = (pair for batch in batches(encoder.batch_tokens) for pair in embed(batch))
        yield from ordered_map(lambda pair: reduce(*pair), embedded, threads)
    else:
        # A small job gets small batches, so that the threads finish together.
        small = batches(min(encoder.batch_tokens, residues // (4 * threads)))
        for reduced in ordered_map(lambda batch: [reduce(*pair) for pair in embed(batch)], small, threads):
            yield from reduced


def estimate_seconds(
    encoder: Encoder, layers: Sequence[int], lengths: NDArray[Any], total: int, threads: int | None
) -> float | None:
    """From timing a few layers on this machine; None for a job too small to be worth that.

    `lengths` is a sample of the proteins, and `total` counts the residues of all.
    """
    if total < _WORTH_TIMING:
        return None
    # Attention makes long proteins dearer, so time the length in which the average residue lies.
    typical = int(np.average(lengths.clip(max=PIECE_TOKENS - 2), weights=lengths))
    batch, depth = [b"A" * typical] * (encoder.batch_tokens // (typical + 2)), min(3, max(layers))
    encoder([b"A"], [depth])  # compiles and loads
    started = time.perf_counter()
    encoder(batch, [depth])
    workers = 1 if encoder.own_threads else min(threads or usable_cores(), usable_cores(), len(lengths))
    seconds = (time.perf_counter() - started) * max(layers) / depth * total / (typical * len(batch))
    return seconds / max(workers * _PARALLEL_EFFICIENCY, 1)
