"""Draw docs/images from the tables that `benchmarks.sensitivity WORK scope` left: python -m benchmarks.plots WORK"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.common import mmseqs
from benchmarks.measures import LEVELS, Ranking, false_evalues, precision_recall, sensitivities
from benchmarks.sensitivity import SCOPE
from plmdb.options import DEFAULT_MODEL

IMAGES = Path(__file__).parents[1] / "docs/images"


def calibration(rankings):
    figure, axes = plt.subplots(figsize=(4.6, 4.2), layout="constrained")
    cutoffs = np.geomspace(1e-3, 100, 40)
    axes.fill_between(cutoffs, cutoffs / 3, cutoffs * 3, color="0.9", label="within 3x")
    for name, ranking in rankings.items():
        counts = np.sort(false_evalues(ranking)).searchsorted(cutoffs, "right")
        axes.loglog(cutoffs, counts / len(ranking.labels), label=name)
    axes.set(xlabel="E-value", ylabel="False hits per query", title="SCOPe40-test")
    axes.legend()
    figure.savefig(IMAGES / "calibration.png", dpi=90)


def sensitivity(rankings):
    figure, (upper, lower) = plt.subplots(2, 3, figsize=(11, 6.4), layout="constrained", sharey=True)
    for name, ranking in rankings.items():
        for top, bottom, level, own, curve in zip(
            upper, lower, LEVELS, sensitivities(ranking), precision_recall(ranking), strict=True
        ):
            top.plot(np.linspace(0, 1, len(own)), np.sort(own)[::-1], label=name)
            top.set(title=level.capitalize(), xlabel="Share of queries")
            bottom.plot(*(values[curve[0] > 0] for values in curve))
            bottom.set(xlabel="Recall", xlim=(0, 1))
    upper[0].set(ylabel="Sensitivity up to the first false hit")
    lower[0].set(ylabel="Precision")
    upper[2].legend()
    figure.savefig(IMAGES / "sensitivity.png", dpi=90)


if __name__ == "__main__":
    work = Path(sys.argv[1])
    names = {1: "plmdb", 3: "plmdb, 3 iterations"}
    ours = {name: Ranking.read(SCOPE, work / f"scope-{rounds}-{DEFAULT_MODEL}.m8") for rounds, name in names.items()}
    mmseqs("easy-search", SCOPE, SCOPE, work / "scope-mmseqs.m8", work / "mmseqs", "-s", 7.5, "-e", 10_000)
    calibration(ours)
    sensitivity(ours | {"MMseqs2 -s 7.5": Ranking.read(SCOPE, work / "scope-mmseqs.m8")})
