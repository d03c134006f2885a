"""Quick guards on sensitivity and on the E-values: the smallest model on SCOPe40-test. docs/ has the real figures."""

from pathlib import Path

import numpy as np
import pytest
from conftest import MODEL

import plmdb
from benchmarks.measures import Ranking, measure, reported_shares
from plmdb.models import records
from plmdb.models.statistics import Statistics, statistics_for


@pytest.fixture(scope="module")
def scope_hits(data, tmp_path_factory):
    fasta, table = data / "scope/test.fasta", tmp_path_factory.mktemp("scope") / "hits.m8"
    plmdb.easy_search(fasta, fasta, table, model=MODEL, evalue=30)
    return fasta, table


def test_sensitivity_holds(scope_hits):
    figures = measure("scope", *scope_hits)
    assert figures["family"] > 0.755
    assert figures["superfamily"] > 0.425


def test_false_hits_are_within_three_times_the_evalue(scope_hits):
    false_hits = measure("evalue", *scope_hits)
    for evalue in (0.01, 0.1, 1):
        assert evalue / 3 < false_hits[str(evalue)] < 3 * evalue


def test_the_default_table_at_swiss_prots_size_holds_far_more_than_blasts(scope_hits):
    """blastp has 0.34 of the family and 0.06 of the rest of the superfamily."""
    fasta, table = scope_hits
    shares = reported_shares(Ranking.read(fasta, table), 2 * 2207 / 570_000)
    assert shares["family"] > 0.5
    assert shares["superfamily"] > 0.1
    assert shares["in_other_folds"] < 0.01


def test_statistics_can_be_fitted_from_a_sample(cli, data):
    cli("calibrate", data, "mine", "--model", MODEL, "--statistics", "--sample", 0.05)
    mine, shipped = records.from_bytes(Statistics, Path("mine").read_bytes(), "mine"), statistics_for(MODEL, MODEL)
    evidence = np.array([[3.0, 0, 2, 2], [8.0, 1, 2.5, 2.5]])
    np.testing.assert_allclose(mine.model_log_chances(evidence), shipped.model_log_chances(evidence), atol=1.5)
    low, high = mine.probabilities(np.log([0.1, 1e-7]))
    assert low < 0.1 < 0.9 < high
