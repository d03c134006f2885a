"""Embed proteins, and say first how long it will take."""

import logging
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks
from plmdb.db.embeddings import Detail, Embedding
from plmdb.db.sequences import Sequences
from plmdb.embedding.costs import LONG_WAIT, quicker_ways
from plmdb.encoders.encoder import Arrays, Encoder
from plmdb.encoders.esm import layer_norm
from plmdb.encoders.networks import Network, choose_device, load_network
from plmdb.encoders.pieces import PIECE_TOKENS
from plmdb.encoders.registry import identified, profile_model_of
from plmdb.encoders.running import embed_each, estimate_seconds
from plmdb.errors import PlmdbError
from plmdb.gpu import GpuError, fall_back
from plmdb.models.profiles import ProfileHead
from plmdb.parallel import Workers
from plmdb.progress import duration, progress

log = logging.getLogger(__name__)


def mean_arrays(states: NDArray[Any], keep_residues: bool) -> Arrays:
    means = {"means": states.mean(axis=0, keepdims=True, dtype=np.float32)}
    return means | {"residue_states": states.astype(np.float16)} if keep_residues else means


@dataclass(frozen=True)
class Embedder:
    encoder: Encoder
    detail: Detail = Detail()  # noqa: RUF009 - a tuple
    gpu: bool | None = None

    @property
    def _profile_head(self) -> ProfileHead | None:
        return profile_model_of(self.encoder.model).head if self.detail.profiles else None

    @property
    def _layers(self) -> list[int]:
        """The calibration's, and then those that only the profile head uses."""
        for_profiles = self._profile_head.layers.tolist() if self._profile_head else []
        return list(dict.fromkeys([*self.encoder.calibration.layers.tolist(), *for_profiles]))

    def load(self) -> tuple[Network, list[int]]:
        """The network, and which of its layers are used."""
        model, device = identified(self.encoder.model), choose_device(self.gpu)
        try:
            network = load_network(model, device, self.detail.precision)
        except GpuError as error:
            fall_back(error, self.gpu)
            network = load_network(model, "cpu", self.detail.precision)
        if not self.encoder.is_calibrated:
            return network, [network.depth]
        calibration = self.encoder.calibration
        if calibration.layers.max() > network.depth or len(calibration.heads.vectors.centre) != network.width:
            raise PlmdbError(f"the calibration of {self.encoder} is for another model; embed the database again")
        return network, self._layers

    def bytes_needed(self, residues: int, proteins: int, mean_width: int = 0) -> float:
        """`mean_width` spares loading the network to learn it."""
        if not self.encoder.is_calibrated:
            width = mean_width or self.load()[0].width
            states = 2 * width * residues if self.detail.residue_states else 0
            return proteins * (32 + 4 * width) + states
        heads = self.encoder.calibration.heads
        vectors = max(proteins, 2 * residues / heads.vectors.window)
        codes = residues * heads.codes.width if self.detail.codes else 0
        return proteins * 48 + vectors * (heads.vectors.width + 4) + codes

    def _arrays(self, sequence: bytes, states: NDArray[np.float32]) -> tuple[int, Arrays]:
        """The protein's length, and what is kept of its hidden states."""
        for start in range(0, len(states), PIECE_TOKENS):  # in pieces, as titin's states are 270 MB
            piece = states[start : start + PIECE_TOKENS]
            if not np.isfinite(piece).all():
                raise PlmdbError(f"{self.encoder.model.name} overflowed on a protein; embed with --precision float32")
            if self.encoder.is_calibrated:
                piece[:] = layer_norm(piece)
        if self.encoder.is_calibrated:
            calibration = self.encoder.calibration
            arrays = calibration.heads(sequence, states[:, : len(calibration.layers)])
            if head := self._profile_head:
                arrays["profiles"] = head(sequence, states[:, list(map(self._layers.index, head.layers))])
            return len(sequence), arrays
        return len(sequence), mean_arrays(states[:, 0], self.detail.residue_states)

    def embed(self, sequences: Sequences, rows: NDArray[Any], workers: Workers) -> Generator[Arrays]:
        """Each row's arrays, in order. If the GPU fails, the CPU does the rest."""
        done = 0
        try:
            with closing(self._embed(sequences, rows, workers)) as embedded:
                for arrays in embedded:
                    done += 1
                    yield arrays
        except GpuError as error:
            fall_back(error, self.gpu)
            yield from replace(self, gpu=False)._embed(sequences, rows[done:], workers)

    def _embed(self, sequences: Sequences, rows: NDArray[Any], workers: Workers) -> Generator[Arrays]:
        if not len(rows):
            return
        network, layers = self.load()
        total = sum(int(sequences.lengths(rows[run.start : run.stop]).sum()) for run in chunks(range(len(rows))))
        started = time.monotonic()
        if log.isEnabledFor(logging.INFO):
            sample = sequences.lengths(rows[:: 1 + len(rows) // 10_000])
            seconds = estimate_seconds(network, layers, sample, total, workers.threads)
            expected = f"about {duration(seconds)}" if seconds else "a few seconds"
            log.info(
                "Embedding %s proteins (%s residues) with %s: %s",
                f"{len(rows):,}",
                f"{total:,}",
                self.encoder,
                expected,
            )
            if seconds and seconds > LONG_WAIT and not self.detail.profiles:
                log.info(quicker_ways(seconds, total, max(layers), network.width))
        with progress("Embedding", total, "residues") as bar:
            embedded = embed_each(network, layers, map(sequences.__getitem__, rows), total, self._arrays, workers)
            for done, (length, arrays) in enumerate(embedded, 1):
                bar.update(length)
                if done == len(rows):
                    bar.close()
                    log.info("Embedded in %s", duration(time.monotonic() - started))
                yield arrays

    def in_memory(self, sequences: Sequences, workers: Workers) -> Embedding:
        return Embedding.in_memory(list(self.embed(sequences, np.arange(len(sequences)), workers)), self.encoder)
