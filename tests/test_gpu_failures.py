"""A GPU that fails, played by mocks around the torch network on the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import MODEL

import plmdb
from benchmarks.common import write_proteins
from plmdb.encoders import networks, torch_networks

PROTEINS = {f"p{i}": b"MKVLEAGIW"[i:] * 4 for i in range(6)}


@pytest.fixture
def gpu(monkeypatch):
    """Its `fits` says whether a batch fits, and `batches` gathers the sizes of those that did."""

    class Gpu(torch_networks.TorchEsmNetwork):
        batches, has_kernels, has_room_for_the_model = [], True, True
        fits = staticmethod(lambda pieces: True)

        def __init__(self, checkpoint, device, half):
            if not self.has_room_for_the_model:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
            super().__init__(checkpoint, "cpu", half=False)
            self.batch_tokens = 130

        def __call__(self, pieces, layers):
            if not self.fits(pieces):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
            self.batches.append(len(pieces))
            return super().__call__(pieces, layers)

    def ones(shape, **_):
        if not Gpu.has_kernels:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nadvice")
        return torch.zeros(shape)

    monkeypatch.setattr(torch_networks, "TorchEsmNetwork", Gpu)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(networks, "_has_driver", lambda: True)
    for name in ("cpu", "DB"):
        plmdb.createdb(write_proteins("in.fasta", PROTEINS), name)
    plmdb.embeddb("cpu", model=MODEL, representation="mean", gpu=False)
    networks.choose_device.cache_clear()
    yield Gpu
    networks.choose_device.cache_clear()
    networks.load_network.cache_clear()


EMBED = ["embeddb", "DB", "--model", MODEL, "--representation", "mean"]


def is_as_on_the_cpu():
    """For each protein, whether the int8 kernels embedded it. Either way its vector must be right."""
    found, expected = (plmdb.Database(name).means() for name in ("DB", "cpu"))
    assert (np.linalg.norm(found - expected, axis=1) < 0.08 * np.linalg.norm(expected, axis=1)).all()
    return (found == expected).all(axis=1).tolist()


@pytest.mark.parametrize(
    ("lacking", "cause"), [("has_kernels", "no kernel image"), ("has_room_for_the_model", "out of memory")]
)
def test_a_gpu_that_does_not_work_is_left_unless_it_was_asked_for(cli, gpu, lacking, cause):
    setattr(gpu, lacking, False)
    line = cli.error(*EMBED, "--gpu", 1)
    assert cause in line
    assert line.endswith("use --gpu 0")
    assert not list(Path("DB").glob("embedding-*"))
    cli(*EMBED)
    assert "the CPU goes on" in cli.err
    assert all(is_as_on_the_cpu())


def test_batches_shrink_until_they_fit(cli, gpu):
    gpu.fits = staticmethod(lambda pieces: len(pieces) == 1)
    cli(*EMBED, "--gpu", 1)
    assert gpu.batches == [1] * len(PROTEINS)
    assert not any(is_as_on_the_cpu())


def test_the_cpu_does_the_rest_when_the_gpu_fills_up(cli, gpu):
    gpu.fits = staticmethod(lambda pieces: not gpu.batches)
    cli(*EMBED)
    assert "out of memory), so the CPU goes on" in cli.err
    (done,) = gpu.batches
    assert is_as_on_the_cpu() == [False] * done + [True] * (len(PROTEINS) - done)
