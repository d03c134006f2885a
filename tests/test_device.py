"""The GPU's code, run on the CPU."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_alignment import random_residues
from test_neighbours import random_vectors

from plmdb.scoring.alignment import Scoring
from plmdb.scoring.device import Device
from plmdb.scoring.neighbours import nearest

DEVICES = st.sampled_from([Device("cpu", 1), Device("cpu", 2**20)])


@given(st.integers(0, 2**32), DEVICES, st.sampled_from([1, 63]))
def test_the_scan_equals_the_kernel(seed, device, limit):
    rng = np.random.default_rng(seed)
    arguments = random_vectors(rng, 4, 5, 16, limit), random_vectors(rng, 30, 5, 16, limit), 3, 28, 10
    np.testing.assert_array_equal(device.nearest(*arguments), nearest(*arguments))


@given(st.integers(0, 2**32), DEVICES, st.sampled_from([0, 64]))
def test_alignment_scores_equal_the_kernel(seed, device, width):
    rng = np.random.default_rng(seed)
    scoring, residues = Scoring(500, 300, int(rng.integers(200, 9000)), 200), random_residues(rng, 160, width)
    proteins = rng.integers(4, size=(2, 6))
    starts, lengths = 40 * proteins, rng.integers(1, 40, 4)[proteins]
    expected = [
        scoring.aligner(residues.part(start, start + length)).scores(residues, [other], [other_length])[0]
        for start, other, length, other_length in zip(*starts, *lengths, strict=True)
    ]
    assert device.local_scores(scoring, (residues, residues), starts, lengths).tolist() == expected


@pytest.mark.parametrize("options", [["-e", 5], ["--scoring", "blosum62", "--similarity", "cosine"]])
def test_a_search_on_the_device_gives_the_same_table(cli, databases, options):
    expected = cli("easy-search", "Q", "T", "-", *options)
    with (
        mock.patch("plmdb.searching.pipeline.choose_device", return_value="cpu"),
        mock.patch.object(Device, "local_scores", autospec=True, side_effect=Device.local_scores) as scored,
    ):
        assert cli("easy-search", "Q", "T", "-", "--gpu", 1, *options) == expected
    assert scored.called
