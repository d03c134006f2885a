"""Stretches that look alike in unrelated proteins."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

AMINO_ACIDS = b"ACDEFGHIKLMNPQRSTVWY"


def _draw(rng: Generator, letters: bytes, count: int, shares: np.ndarray | None = None) -> bytes:
    return bytes(rng.choice(np.frombuffer(letters, np.uint8), count, p=shares))


def mutated(rng: Generator, sequence: bytes, rate: float, letters: bytes = AMINO_ACIDS) -> bytes:
    noise = _draw(rng, letters, len(sequence))
    return bytes(
        new if hit else old for old, new, hit in zip(sequence, noise, rng.random(len(sequence)) < rate, strict=True)
    )


def biased(rng: Generator, length: int) -> bytes:
    letters = _draw(rng, b"AADEEGGKKNPPQQRSSST" + AMINO_ACIDS, int(rng.integers(1, 6)))
    return mutated(rng, _draw(rng, letters, length), rng.uniform(0, 0.25))


def disordered(rng: Generator, length: int) -> bytes:
    letters = b"PESKQGATDRNVL"
    return mutated(rng, _draw(rng, letters, length, rng.dirichlet(np.linspace(3, 0.7, len(letters)))), 0.1)


def tandem_repeat(rng: Generator, length: int) -> bytes:
    unit = _draw(rng, b"AEGGKPPQST" * 2 + AMINO_ACIDS, int(rng.integers(2, 13)))
    return mutated(rng, (unit * length)[:length], rng.uniform(0, 0.3))


def coiled_coil(rng: Generator, length: int) -> bytes:
    core, edge, surface = b"LLLLIIVAMNKY", b"EEEKKQQRL", b"EEEKKAAQQRSDNT"
    heptad = [core, surface, surface, b"LLLLLAEIM", edge, surface, edge]
    return mutated(rng, b"".join(_draw(rng, heptad[i % 7], 1) for i in range(length)), 0.05)


def x_rich(rng: Generator, length: int) -> bytes:
    return mutated(rng, b"X" * length, rng.choice([0, 0.2, 0.5]))


def signal_peptide(rng: Generator) -> bytes:
    head = b"M" + _draw(rng, b"KKKRRNSTI", int(rng.integers(2, 6)))
    helix = _draw(rng, b"LLLLLAAAVVIIFGSTC", int(rng.integers(10, 16)))
    return head + helix + _draw(rng, b"SPGAT", 3) + b"A" + _draw(rng, b"QFLSH", 1) + b"A"


def his_tag(rng: Generator) -> bytes:
    tags = [
        b"MGSSHHHHHHSSGLVPRGSHM",
        b"MHHHHHHSSGVDLGTENLYFQSM",
        b"LEHHHHHH",
        b"MRGSHHHHHHGS",
        b"MGHHHHHHHHHHSSGHIEGRHM",
    ]
    return tags[rng.integers(len(tags))]


STRETCHES: list[Callable[[Generator, int], bytes]] = [biased, disordered, tandem_repeat, coiled_coil, x_rich]


def stretch(rng: Generator, shortest: int, longest: int) -> bytes:
    kind = STRETCHES[rng.choice(len(STRETCHES), p=[0.22, 0.26, 0.2, 0.24, 0.08])]
    return kind(rng, int(np.exp(rng.uniform(np.log(shortest), np.log(longest)))))


def shuffled(rng: Generator, sequence: bytes) -> bytes:
    return bytes(rng.permutation(np.frombuffer(sequence, np.uint8)))


def decorated(rng: Generator, sequence: bytes) -> bytes:
    before = [signal_peptide(rng), his_tag(rng), stretch(rng, 20, 120)][rng.integers(3)]
    after = [b"", his_tag(rng), stretch(rng, 20, 150), stretch(rng, 20, 150)][rng.integers(4)]
    return before + sequence + after
