"""Run a model over many proteins, on all cores."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import batched
from plmdb.encoders.networks import Network
from plmdb.encoders.pieces import PIECE_TOKENS, hidden_states
from plmdb.parallel import Workers, usable_cores

Reduced = TypeVar("Reduced")
_WORTH_TIMING = 3000  # residues
_PARALLEL_EFFICIENCY = 0.85


def embed_each(
    network: Network,
    layers: Sequence[int],
    proteins: Iterable[bytes],
    residues: int,
    reduce: Callable[[bytes, NDArray[np.float32]], Reduced],
    workers: Workers,
) -> Iterator[Reduced]:
    """`reduce` of each protein and its hidden states, in order."""
    limit_threads(network, workers.threads)

    def batches(tokens: int) -> Iterator[list[bytes]]:
        return batched(proteins, lambda protein: len(protein) + 2, tokens)

    def embed(batch: list[bytes]) -> list[tuple[bytes, NDArray[np.float32]]]:
        return list(zip(batch, hidden_states(network, batch, layers), strict=True))

    if network.has_its_own_threads:
        embedded = (pair for batch in batches(network.batch_tokens) for pair in embed(batch))
        yield from (
            itertools.starmap(reduce, embedded)
            if network.device == "cpu"
            else workers.map(lambda pair: reduce(*pair), embedded)
        )
    else:
        # A small job gets small batches, so that the threads finish together.
        small = batches(min(network.batch_tokens, residues // (4 * workers.threads)))
        for reduced in workers.map(lambda batch: [reduce(*pair) for pair in embed(batch)], small):
            yield from reduced


def estimate_seconds(
    network: Network, layers: Sequence[int], lengths: NDArray[Any], total: int, threads: int
) -> float | None:
    """From timing a few layers on this machine; None for a job too small to be worth that.

    `lengths` is a sample of the proteins, and `total` counts the residues of all.
    """
    if total < _WORTH_TIMING:
        return None
    limit_threads(network, threads)
    # Attention makes long proteins dearer, so time the length in which the average residue lies.
    typical = int(np.average(lengths.clip(max=PIECE_TOKENS - 2), weights=lengths))
    batch, depth = [b"A" * typical] * max(network.batch_tokens // (typical + 2), 1), min(3, max(layers))
    network([b"A"], [depth])  # compiles and loads
    started = time.perf_counter()
    network(batch, [depth])
    workers = 1 if network.has_its_own_threads else min(threads, usable_cores(), len(lengths))
    seconds = (time.perf_counter() - started) * max(layers) / depth * total / (typical * len(batch))
    return seconds / max(workers * _PARALLEL_EFFICIENCY, 1)


def limit_threads(network: Network, threads: int) -> None:
    if network.has_its_own_threads:
        import torch

        torch.set_num_threads(threads)
