import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.measures import measure
from plmdb.training.proteins import read_labelled


def write_table(hits):
    Path("hits.m8").write_text("".join(f"{q}\t{t}" + "\t0" * 8 + f"\t{e}\t0\n" for q, t, e in hits))


@pytest.mark.parametrize(
    ("name", "fasta"),
    [
        ("scope", "scope/test.fasta"),
        ("evalue", "scope/test.fasta"),
        ("cath", "cath/cath20.fasta"),
        ("pfam", "pfam/multidomain.fasta"),
    ],
)
def test_measures_agree_with_the_yardstick(data, name, fasta):
    rng, names = (
        np.random.default_rng(0),
        [row[0] for row in sorted(read_labelled(data / fasta), key=lambda row: row[1])],
    )
    near = (np.arange(len(names))[:, None] + rng.integers(-9, 10, (len(names), 12))) % len(names)
    write_table((query, names[row], rng.exponential()) for query, rows in zip(names, near, strict=True) for row in rows)
    theirs = json.loads(
        subprocess.check_output([sys.executable, data.parent / "tools/yardstick", name, data / fasta, "hits.m8"])
    )
    theirs.pop("queries", None)
    assert theirs.items() <= measure(name, data / fasta, "hits.m8").items()


def test_measures_on_a_ranking_worked_by_hand():
    labels = {"a": "a.1.1.1", "b": "a.1.1.1", "c": "a.1.1.2", "d": "a.1.2.1", "x": "b.1.1.1"}
    Path("in.fasta").write_text("".join(f">{name} {label}\nMKVLE\n" for name, label in labels.items()))
    write_table([("a", "a", 0), ("a", "b", 1), ("a", "x", 2), ("a", "c", 3)])
    figures = measure("scope", "in.fasta", "hits.m8")
    assert (figures["family"], figures["superfamily"], figures["p@1"]) == (0.5, 0, 0.25)
    assert (figures["aupr_family"], figures["aupr_superfamily"], figures["aupr_fold"]) == (0.5, 0.25, 0)
    assert figures["map"] == pytest.approx((1 + 2 / 3) / 3 / 4, abs=1e-4)
