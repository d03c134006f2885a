"""Quick guards on sensitivity and on the E-values: the smallest model on SCOPe40-test. docs/ has the real figures."""

import pytest
from conftest import MODEL

import plmdb
from benchmarks.measures import measure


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
