"""Run a model over many proteins, on all cores."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plmdb.models.encoders import Encoder
from plmdb.models.pieces import PIECE_TOKENS, hidden_states
from plmdb.parallel import ordered_map, runs, usable_cores

Reduced = TypeVar("Reduced")
_WORTH_TIMING = 3000  # residues
_PARALLEL_EFFICIENCY = 0.85


def embed_each(
    encoder: Encoder,
    layers: Sequence[int],
    protein: Callable[[int], bytes],
    lengths: Sequence[int],
    reduce: Callable[[bytes, NDArray[np.float32]], Reduced],
    threads: int | None,
) -> Iterator[Reduced]:
    """`reduce` of each protein and its hidden states, in order."""
    threads = threads or usable_cores()
    tokens = [length + 2 for length in lengths]
    if encoder.own_threads:
        import torch

        torch.set_num_threads(threads)

    def embed(run: range) -> list[tuple[bytes, NDArray[np.float32]]]:
        proteins = [protein(i) for i in run]
        return list(zip(proteins, hidden_states(encoder, proteins, layers), strict=True))

    if encoder.own_threads:
        embedded = (pair for run in runs(tokens, encoder.batch_tokens) for pair in embed(run))
        yield from ordered_map(lambda pair: reduce(*pair), embedded, threads)
    else:
        # A small job gets small batches, so that the threads finish together.
        batches = runs(tokens, min(encoder.batch_tokens, sum(tokens) // (4 * threads)))
        for batch in ordered_map(lambda run: [reduce(*pair) for pair in embed(run)], batches, threads):
            yield from batch


def estimate_seconds(
    encoder: Encoder, layers: Sequence[int], lengths: NDArray[Any], threads: int | None
) -> float | None:
    """From timing a few layers on this machine; None for a job too small to be worth that."""
    total = int(lengths.sum())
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
