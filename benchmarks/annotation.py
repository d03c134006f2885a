"""What easy-annotate names, whether its top level holds, how soon its page opens, and alignments as queries."""

import gzip
import re
import shutil
import time
from collections import Counter

import numpy as np
import pandas as pd
from Bio import SeqIO

import plmdb
from benchmarks.common import chromium, mmseqs, read_proteins, run
from benchmarks.measures import DATA, Ranking, false_evalues, sensitivities
from benchmarks.sensitivity import SCOPE
from benchmarks.swissprot import embedded, sequences
from plmdb.annotation.genome import Namer
from plmdb.annotation.naming import is_informative
from plmdb.db.results import Result
from plmdb.db.sequences import Sequences
from plmdb.readers.headers import product_in
from plmdb.scoring.hits import take
from plmdb.training.proteins import read_labelled, scope_level

VIRUSES = DATA / "genomes/viruses_swissprot.fasta.gz"


def phages(work):
    """Pharokka's genes against viral Swiss-Prot. Each table lists the names beside Pharokka's."""
    with gzip.open(VIRUSES, "rt") as file:
        named = {record.id for record in SeqIO.parse(file, "fasta") if is_informative(product_in(record.description))}
    for name in ("phage_SAOMS1", "microviruses100"):
        folder, table = work.folder / f"annotated-{work.preset}", work.folder / "phage.m8"
        plmdb.easy_annotate(
            DATA / f"genomes/{name}.gbk.gz", VIRUSES, folder, work.folder / "tmp", model=work.model, preset=work.preset
        )
        ours = pd.read_csv(folder / f"{name}.plmdb.tsv", sep="\t")
        mmseqs(
            "easy-search", folder / f"{name}.plmdb.faa", VIRUSES, table, work.folder / "mmseqs", "-s", 7.5, "-e", 0.01
        )
        theirs = pd.read_csv(table, sep="\t", header=None)
        theirs = theirs[theirs[1].isin(named)]
        yield {
            "genome": name,
            "genes": ours.gene.nunique(),
            "named": ours.gene[ours.level.notna()].nunique(),
            "named_by_pharokka": ours.gene[ours.input_product.map(is_informative)].nunique(),
            "by_level": ours.groupby("level").gene.nunique().to_dict(),
            "mmseqs": {evalue: theirs[0][theirs[10] <= evalue].nunique() for evalue in (0.001, 0.01)},
        }


def go_processes(work):
    """300 random Swiss-Prot proteins, named without their hits above 40% identity. Headers hold the GO processes."""
    target = sequences(work) if work.preset == "fast" else embedded(work)
    proteins, query, result = Sequences.open(target), work.folder / "go-query", work.folder / "go-hits"
    rows = np.sort(np.random.default_rng(0).choice(len(proteins), 300, replace=False)).tolist()
    plmdb.createdb(work.fasta("go-query", {str(row): proteins[row] for row in rows}), query)
    plmdb.search(query, target, result, model=work.model, preset=work.preset, evalue=0.01)
    namer, outcomes = Namer(proteins), []
    for batch in Result.open(result, None, None).batches(2**15):
        for place, hits in batch.per_query():
            columns = (
                hits["query_end"] - hits["query_start"] + hits["target_end"] - hits["target_start"] - hits["pairs"]
            )
            own = set(re.findall(r"GO:\d+", proteins.header(rows[place]).decode()))
            for call in namer.calls(take(hits, hits["identities"] <= 0.4 * columns), len(proteins[rows[place]])):
                outcomes.append((call.level, bool(own & set(re.findall(r"GO:\d+", call.source.product)))))
    for level, shared in pd.DataFrame(outcomes).groupby(0)[1]:
        yield {"level": level, "calls": len(shared), "share_a_process": round(shared.mean(), 3)}


def alignments(work):
    """80 domains of SCOPe40-test, alone and aligned with their Swiss-Prot relatives, against all of SCOPe40-test."""
    labelled, folder = read_labelled(SCOPE), work.folder / "alignments"
    sizes = [Counter(scope_level(label, depth) for _, label, _ in labelled) for depth in (4, 3, 2)]
    counted = [
        own
        for own in labelled
        if 1 < sizes[0][own[1]] < sizes[1][scope_level(own[1], 3)] < sizes[2][scope_level(own[1], 2)]
    ]
    chosen = np.sort(np.random.default_rng(0).choice(len(counted), 80, replace=False))
    firsts = work.fasta("firsts", {counted[place][0]: counted[place][2] for place in chosen})
    plmdb.easy_search(
        firsts, sequences(work), folder, work.folder / "tmp", preset="fast", evalue=1e-3, format_mode="a3m"
    )
    for preset in (None, "fast"):
        for name, query in (("first sequence", firsts), ("alignment", folder)):
            ranking = Ranking.read(SCOPE, work.search("aligned", query, SCOPE, preset=preset, evalue=10_000))
            family, superfamily, _ = sensitivities(ranking)[:, chosen].mean(axis=1).round(3)
            false = (false_evalues(ranking) <= 1).sum() / len(chosen)
            yield {
                "preset": preset,
                "query": name,
                "family": family,
                "superfamily": superfamily,
                "false_below_1": false,
            }


def page(work):
    """5,000 queries: the microviruses' genes over and over, against the viral proteins."""
    plmdb.createdb(DATA / "genomes/microviruses100.gbk.gz", genes := work.folder / "microviruses")
    plmdb.convert2fasta(genes, fasta := work.folder / "microviruses.fasta")
    proteins = list(read_proteins(fasta).values())
    queries = work.fasta("many-genes", {f"gene{i}": proteins[i % len(proteins)] for i in range(5000)})
    plmdb.easy_annotate(
        queries, VIRUSES, work.folder / "page", work.folder / "tmp", model=work.model, preset=work.preset
    )
    path = (work.folder / "page/many-genes.plmdb.html").absolute()
    with chromium(shutil.which("chromium"), shutil.which("chromedriver")) as browser:
        started = time.perf_counter()
        browser.get(path.as_uri())
        shown = browser.find_element("css selector", "#count").text
        yield {
            "seconds": round(time.perf_counter() - started, 2),
            "megabytes": path.stat().st_size / 1e6,
            "shown": shown,
        }


if __name__ == "__main__":
    run(__doc__, [phages, go_processes, alignments, page])
