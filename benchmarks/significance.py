"""The default table at Swiss-Prot's size, beside BLAST, and whether E-values and probabilities hold."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DEBIAN, mmseqs, read_proteins, run
from benchmarks.measures import DATA, Ranking, false_evalues, reported_shares
from benchmarks.sensitivity import CATH, CUTS, MULTIDOMAIN, SCOPE, found_hits
from plmdb.readers.pfam import read_families
from plmdb.training import decoys
from plmdb.training.proteins import merged_fold, read_labelled, scope_level

SWISS_PROT = 570_000


def _program(*words):
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def _blastp(work, name, query, target, *options):
    table, database = work.folder / f"{name}.blastp.m8", work.folder / f"blast-{Path(target).stem}"
    if not table.exists():
        _program("makeblastdb", "-in", target, "-dbtype", "prot", "-out", database)
        words = ["-query", query, "-db", database, "-outfmt", 6, "-num_threads", os.cpu_count(), *options]
        _program("blastp", *words, "-out", table.with_suffix(".new"))
        table.with_suffix(".new").rename(table)
    return table


def _peer_tables(work):
    """SCOPe40-test against itself, with E-values as in Swiss-Prot, up to 10."""
    proteins = read_proteins(SCOPE)
    growth = SWISS_PROT / len(proteins)
    residues = round(sum(map(len, proteins.values())) * growth)
    yield "blastp", _blastp(work, "scope", SCOPE, SCOPE, "-dbsize", residues, "-evalue", 10)
    raw, table = work.folder / "scope.phmmer", work.folder / "scope.peer.m8"
    if not raw.exists():
        _program("phmmer", "-Z", SWISS_PROT, "-E", 10, "--noali", "--tblout", raw, SCOPE, SCOPE)
    rows = (line.split() for line in raw.read_text().splitlines() if line[0] != "#")
    table.write_text("".join("\t".join([row[2], row[0], *"0" * 8, row[4], row[5]]) + "\n" for row in rows))
    yield "phmmer", table
    mmseqs("easy-search", SCOPE, SCOPE, table, work.folder / "mmseqs", "-s", 7.5, "-e", 10 / growth)
    hits = pd.read_csv(table, sep="\t", header=None)
    hits[10] *= growth
    hits.to_csv(table, sep="\t", header=False, index=False)
    yield "mmseqs -s 7.5", table


def default_table(work):
    def rows(name, table, cutoffs):
        ranking = Ranking.read(SCOPE, table)
        return ({"program": name, "evalue": cutoff, **reported_shares(ranking, cutoff)} for cutoff in cutoffs)

    yield from rows("plmdb", work.search("default-table", SCOPE, SCOPE, db_size=SWISS_PROT), (np.inf, 0.01))
    for name, table in _peer_tables(work):
        yield from rows(name, table, (10, 2, 0.01))


def swiss_prot_hits(work):
    """blastp's best alignment of each pair, for the last 200 of Debian's queries."""
    queries = work.fasta("kingdoms", dict(list(read_proteins(DEBIAN / "QUERY.fasta.gz").items())[300:]))
    swiss_prot = os.environ["PLMDB_SWISSPROT"]
    table = _blastp(work, "kingdoms", queries, swiss_prot, "-evalue", 1e-3, "-max_target_seqs", 5000)
    names = ["query", "target", "qstart", "qend", "blast_evalue", "blast_bits"]
    hits = pd.read_csv(table, sep="\t", usecols=[0, 1, 6, 7, 10, 11], names=names)
    return read_proteins(queries), read_proteins(swiss_prot), hits.drop_duplicates(["query", "target"])


def agreement(work, name, queries, targets, blast, swiss_prot, database=None, **options):
    """E-values count as many residues as Swiss-Prot has."""
    blast = blast[blast["query"].isin(queries) & blast.target.isin(targets)]
    size = round(sum(map(len, swiss_prot.values())) / np.mean(list(map(len, targets.values()))))
    fastas = work.fasta(f"{name}-query", queries), database or work.fasta(f"{name}-target", targets)
    ours = found_hits(work, name, *fastas, "query,target,evalue,bits,qstart,qend", db_size=size, **options)
    both = blast.merge(ours, on=["query", "target"], how="left", suffixes=("_blast", ""))
    sure, best = both[both.blast_evalue < 1e-10], blast.groupby("query").blast_bits.max()
    top = ours.groupby("query").head(1).merge(blast, on=["query", "target"]).set_index("query").blast_bits
    best = best[best.index.isin(sure["query"])]
    ends = np.maximum(abs(sure.qstart - sure.qstart_blast), abs(sure.qend - sure.qend_blast))
    return {
        "queries": len(best),
        "targets": len(targets),
        "sure_pairs": len(sure),
        "below_1e-5": (sure.evalue < 1e-5).mean(),
        "reported": sure.evalue.notna().mean(),
        "top_hit_has_90%": (top.reindex(best.index) >= 0.9 * best).mean(),
        "bits_ratio": (sure.bits / sure.blast_bits).quantile([0.1, 0.5, 0.9]).round(2).tolist(),
        "ends_within_10": (ends <= 10).mean(),
    }


def blast_sample(work):
    """Each query's two best relatives, its weakest one below 1e-10, and three at random."""
    queries, swiss_prot, blast = swiss_prot_hits(work)
    by_query, sure = blast.groupby("query"), blast[blast.blast_evalue < 1e-10].groupby("query")
    chosen = pd.concat([by_query.head(2), sure.tail(1), blast.sample(frac=1, random_state=0).groupby("query").head(3)])
    targets = {name: swiss_prot[name] for name in chosen.target}
    yield agreement(work, "blast-sample", queries, targets, blast, swiss_prot)


def blast_families(work):
    """Every relative of a fifth of the queries, so that large families crowd the lists. With the 8M model."""
    queries, swiss_prot, blast = swiss_prot_hits(work)
    queries = dict(list(queries.items())[::5])
    targets = {name: swiss_prot[name] for name in blast.target[blast["query"].isin(queries)]}
    for max_seqs in (None, 300):
        figures = agreement(
            work, "blast-families", queries, targets, blast, swiss_prot, model="esm2-8m", max_seqs=max_seqs
        )
        yield {"max_seqs": max_seqs} | figures


def _labelled_sets():
    """Queries and targets by kind, each with the folds that it holds, made from SCOPe40-test."""
    rng = np.random.default_rng(7)
    domains = [(sequence, {merged_fold(label)}) for _, label, sequence in read_labelled(SCOPE)]

    def some(count):
        return [domains[i] for i in rng.choice(len(domains), count, replace=False)]

    def piece(sequence, length):
        return sequence[(start := rng.integers(max(len(sequence) - length, 1))) : start + length]

    chains = [some(rng.integers(2, 5)) for _ in range(300)]
    chains = [
        (b"".join(sequence for sequence, _ in parts), set().union(*(folds for _, folds in parts))) for parts in chains
    ]
    tagged = [(decoys.decorated(rng, sequence), folds) for sequence, folds in some(500)]
    peptides = [(piece(sequence, rng.integers(8, 31)), folds) for sequence, folds in some(2000)]
    junk = [(decoys.shuffled(rng, sequence), set()) for sequence, _ in some(500)]
    junk += [(decoys.stretch(rng, 40, 300), set()) for _ in range(500)]
    whole = [(sequence, set()) for sequence in read_proteins(MULTIDOMAIN).values()]
    return {
        "domains": (domains, domains),
        "chains of domains": (chains, chains),
        "tagged": (tagged, tagged),
        "peptides against domains": (peptides, domains),
        "peptides against peptides": (peptides, peptides),
        "decoys against domains": (junk, domains),
        "decoys against full-length": (junk, whole),
    }


def false_hits(work):
    """Per query, between proteins with no fold in common."""
    for kind, sides in _labelled_sets().items():
        fastas = [
            work.fasta(f"false-{i}", {str(row): protein[0] for row, protein in enumerate(side)})
            for i, side in enumerate(sides)
        ]
        hits = found_hits(work, "false", *fastas, evalue=1).astype({"query": int, "target": int})
        is_false = [
            not sides[0][query][1] & sides[1][target][1]
            for query, target in zip(hits["query"], hits.target, strict=True)
        ]
        yield {"set": kind} | {cut: round((hits.evalue[is_false] <= cut).sum() / len(sides[0]), 4) for cut in CUTS}


def iterated_false_hits(work):
    false = false_evalues(Ranking.read(SCOPE, work.search("iterated", SCOPE, SCOPE, evalue=1, num_iterations=3)))
    yield {cut: round((false <= cut).sum() / len(read_proteins(SCOPE)), 4) for cut in CUTS}


def _found_and_expected(chances, pairs, targets):
    """At each cutoff, in Swiss-Prot and among this many targets."""
    stated = [cut / size for size in (SWISS_PROT, targets) for cut in CUTS]
    counted = {f"{chance:.1e}": [int((chances <= chance).sum()), round(chance * pairs, 1)] for chance in stated}
    return {"pairs": int(pairs), "found_and_expected": counted}


def many_decoys(work):
    """Shuffled and low-complexity queries against CATH20."""
    rng, domains, targets = np.random.default_rng(8), list(read_proteins(SCOPE).values()), len(read_proteins(CATH))
    junk = [decoys.shuffled(rng, domains[i]) for i in rng.integers(len(domains), size=3500)]
    junk += [decoys.stretch(rng, 40, 200) for _ in range(3500)]
    queries = work.fasta("many-decoys", {str(row): protein for row, protein in enumerate(junk)})
    hits = found_hits(work, "many-decoys", queries, CATH, evalue=1)
    yield _found_and_expected(hits.evalue / targets, len(junk) * targets, targets)


def many_pairs(work):
    """CATH20 against itself. CATH files many homologs under several topologies, so two levels are counted."""
    labels = {name: label.split(".") for name, label, _ in read_labelled(CATH)}
    hits = found_hits(work, "many-pairs", CATH, CATH, evalue=1)
    for level, depth in (("topology", 3), ("architecture", 2)):
        groups = pd.Series({name: ".".join(label[:depth]) for name, label in labels.items()})
        pairs = len(groups) ** 2 - (groups.value_counts() ** 2).sum()
        chances = hits.evalue[hits["query"].map(groups) != hits.target.map(groups)] / len(groups)
        yield {"another": level} | _found_and_expected(chances, pairs, len(groups))


def probabilities(work):
    """On SCOPe40-test. Pairs that share only a fold are left out."""
    labels = {name: label for name, label, _ in read_labelled(SCOPE)}
    hits = found_hits(work, "prob", SCOPE, SCOPE, "query,target,prob", evalue=1e4).query("query != target")
    same = {
        level: hits["query"].map(groups := {name: group_of(label) for name, label in labels.items()})
        == hits.target.map(groups)
        for level, group_of in (("superfamily", lambda label: scope_level(label, 3)), ("fold", merged_fold))
    }
    hits = hits.assign(truth=same["superfamily"])[same["superfamily"] | ~same["fold"]]
    for tenth, own in hits.groupby((hits.prob * 10).astype(int).clip(upper=9)):
        yield {
            "tenth": tenth,
            "pairs": len(own),
            "prob": round(own.prob.mean(), 3),
            "truth": round(own.truth.mean(), 3),
        }


def unshared_domains(work):
    """Of the hits between proteins that share a Pfam family and each have a clan that the other lacks."""
    clan_of, domains = read_families(DATA / "pfam/Pfam-A.clans.tsv").clans, {}
    for name, family, start, end in pd.read_csv(DATA / "pfam/multidomain_domains.tsv", sep="\t").itertuples(
        index=False
    ):
        domains.setdefault(name, []).append((family, clan_of.get(family, family), start, end))
    overruns = []
    for hit in found_hits(
        work, "unshared", MULTIDOMAIN, MULTIDOMAIN, "query,target,qstart,qend,tstart,tend"
    ).itertuples():
        sides = [(domains[hit.query], hit.qstart, hit.qend), (domains[hit.target], hit.tstart, hit.tend)]
        families, clans = (set.intersection(*({domain[i] for domain in side[0]} for side in sides)) for i in (0, 1))
        covered = [
            [
                (min(last, end) - max(first, start) + 1) / (end - start + 1)
                for _, clan, start, end in own
                if clan not in clans
            ]
            for own, first, last in sides
        ]
        if families and all(covered):
            overruns.append(min(map(max, covered)) > 0.5)
    yield {"hits": len(overruns), "covering_most_of_an_unshared_domain_on_both_sides": np.mean(overruns)}


if __name__ == "__main__":
    run(
        __doc__,
        [
            default_table,
            blast_sample,
            blast_families,
            false_hits,
            iterated_false_hits,
            many_decoys,
            many_pairs,
            probabilities,
            unshared_domains,
        ],
    )
