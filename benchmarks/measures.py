"""The papers' measures, for any BLAST-tab file against labelled sequences.

python -m benchmarks.measures scope|evalue|cath|pfam LABELLED.fasta HITS.m8
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from plmdb.readers.pfam import read_families
from plmdb.training.proteins import merged_fold, read_labelled, scope_level

DATA = Path(os.environ.get("PLMDB_DATA", Path(__file__).parents[2] / "shared/data"))
LEVELS = ("family", "superfamily", "fold")


@dataclass
class Ranking:
    """Hits by query and then in file order, without self hits and repeats. Proteins are numbers."""

    labels: list[str]
    query: np.ndarray
    target: np.ndarray
    evalue: np.ndarray
    bits: np.ndarray

    @classmethod
    def read(cls, fasta, table):
        names, labels, _ = zip(*read_labelled(Path(fasta)), strict=True)
        hits = pd.read_csv(table, sep="\t", header=None, usecols=[0, 1, 10, 11], dtype={0: str, 1: str})
        for column in (0, 1):
            hits[column] = hits[column].map({name: i for i, name in enumerate(names)}).astype(int)
        hits = hits[hits[0] != hits[1]].drop_duplicates([0, 1]).sort_values(0, kind="stable")
        return cls(list(labels), *(hits[column].to_numpy() for column in hits))

    def groups(self, group_of):
        return np.unique([group_of(label) for label in self.labels], return_inverse=True)[1]

    def running(self, flags):
        """For each hit, how many of its query's hits up to it are flagged."""
        return pd.Series(flags).groupby(self.query).cumsum().to_numpy()

    def per_query(self, values):
        return np.bincount(self.query, values, len(self.labels))


def _scope_truth(ranking):
    """Which hits are true at each level, which are false, and how many relatives each protein has."""
    groups = [ranking.groups(lambda label, depth=depth: scope_level(label, depth)) for depth in (4, 3, 2)]
    same = [group[ranking.query] == group[ranking.target] for group in groups]
    possible = np.diff([np.bincount(group)[group] for group in groups], axis=0, prepend=1)
    return [same[0], same[1] & ~same[0], same[2] & ~same[1]], ~same[2], possible


def sensitivities(ranking):
    """[level, query]: the share of relatives before the first false hit, where all levels have some."""
    true, false, possible = _scope_truth(ranking)
    early, complete = ranking.running(false) == 0, possible.all(axis=0)
    return np.array([ranking.per_query(own & early) for own in true])[:, complete] / possible[:, complete]


def precision_recall(ranking):
    """For each level, its curve over all hits by falling score. A hit weighs 1 / its query's relatives."""
    true, false, possible = _scope_truth(ranking)
    complete = possible.all(axis=0)
    order = np.lexsort((-ranking.bits, np.nan_to_num(ranking.evalue)))
    order = order[complete[ranking.query[order]]]
    curves = []
    for own, relatives in zip(true, possible, strict=True):
        weights = 1 / relatives[ranking.query[order]]
        found, wrong = (own[order] * weights).cumsum(), (false[order] * weights).cumsum()
        curves.append((found / complete.sum(), found / np.maximum(found + wrong, 1e-12)))
    return curves


def scope(ranking):
    _, false, possible = _scope_truth(ranking)
    figures = dict(zip(LEVELS, sensitivities(ranking).mean(axis=1), strict=True))
    for level, (recall, precision) in zip(LEVELS, precision_recall(ranking), strict=True):
        figures[f"aupr_{level}"] = np.diff(recall, prepend=0) @ precision
    relatives, rank = possible.sum(axis=0), ranking.running(np.ones(len(false), bool))
    precisions = ranking.per_query(~false * ranking.running(~false) / rank)
    figures["map"] = (precisions[relatives > 0] / relatives[relatives > 0]).mean()
    for k in (1, 10):
        figures[f"p@{k}"] = ranking.per_query(~false & (rank <= k))[relatives > 0].mean() / k
    return figures


def reported_shares(ranking, cutoff):
    """What the rows up to an E-value hold: of a query's family, of the rest of its superfamily, and of other folds."""
    true, false, possible = _scope_truth(ranking)
    kept, complete = ranking.evalue <= cutoff, possible.all(axis=0)
    shares = {
        level: (ranking.per_query(own & kept)[complete] / relatives[complete]).mean()
        for level, own, relatives in zip(LEVELS[:2], true, possible, strict=False)
    }
    return {name: round(value, 4) for name, value in (shares | {"in_other_folds": false[kept].mean()}).items()}


def false_evalues(ranking):
    folds = ranking.groups(merged_fold)
    return ranking.evalue[folds[ranking.query] != folds[ranking.target]]


def evalue(ranking):
    """False hits per query."""
    false = false_evalues(ranking)
    return {str(cut): (false <= cut).sum() / len(ranking.labels) for cut in (0.001, 0.01, 0.1, 1, 10)}


def cath(ranking):
    """Top-1 accuracy over the queries that have a relative: raw, and averaged by superfamily."""
    group = ranking.groups(str)
    is_first = ranking.running(np.ones(len(ranking.query), bool)) == 1
    right = np.bincount(group, ranking.per_query(is_first & (group[ranking.query] == group[ranking.target])))
    sizes = np.bincount(group)
    return {"raw": right[sizes > 1].sum() / sizes[sizes > 1].sum(), "normalised": (right / sizes)[sizes > 1].mean()}


def pfam(ranking):
    """AUC1: a shared family is true, no shared clan is false."""
    clan_of = read_families(DATA / "pfam/Pfam-A.clans.tsv").clans

    def sharing(group_of):
        labels = pd.Series([",".join(map(group_of, label.split(","))) for label in ranking.labels])
        members = labels.str.get_dummies(",").to_numpy(np.float32)
        return members @ members.T > 0

    family, clan = sharing(str), sharing(lambda name: clan_of.get(name, name))
    false = ~clan[ranking.query, ranking.target]
    found = ranking.per_query(family[ranking.query, ranking.target] & (ranking.running(false) == 0))
    possible = family.sum(axis=1) - 1
    auc, several = (found / possible.clip(1), np.array([len(set(label.split(","))) > 1 for label in ranking.labels]))
    return {
        "auc1": auc[possible > 0].mean(),
        "auc1_multidomain": auc[(possible > 0) & several].mean(),
        "false_share_below_0.001": false[ranking.evalue < 0.001].mean(),
    }


MEASURES = {measure.__name__: measure for measure in (scope, evalue, cath, pfam)}


def measure(name, fasta, table):
    return {key: round(float(value), 4) for key, value in MEASURES[name](Ranking.read(fasta, table)).items()}


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in MEASURES:
        sys.exit(__doc__)
    print(json.dumps(measure(*sys.argv[1:])))
