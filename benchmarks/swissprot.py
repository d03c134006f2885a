"""All of Swiss-Prot, as a FASTA file in PLMDB_SWISSPROT, beside blastp and MMseqs2."""

import os
import shutil
import sys

import numpy as np

import plmdb
from benchmarks.common import DEBIAN, embedding_of, mmseqs, read_proteins, run
from benchmarks.measures import Ranking, reported_shares
from benchmarks.scale import index_recall, megabytes
from benchmarks.sensitivity import SCOPE, found_hits
from benchmarks.significance import agreement, swiss_prot_hits
from benchmarks.timing import THREADS, command, process, seconds
from plmdb.batching import spread
from plmdb.db.sequences import Sequences
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.registry import REGISTRY
from plmdb.options import DEFAULT_MODEL
from plmdb.parallel import Workers

SWISS_PROT = os.environ.get("PLMDB_SWISSPROT", "")
PLMDB, ON_THREADS = (sys.executable, "-m", "plmdb"), ("--threads", THREADS, "-v", 1)
REPEATS = int(os.environ.get("PLMDB_REPEATS", "2"))


def _queries(work, count):
    return work.fasta(f"first-{count}", dict(list(read_proteins(DEBIAN / "QUERY.fasta.gz").items())[:count]))


def _one_query(work):
    return work.fasta(
        "one", dict([min(read_proteins(_queries(work, 100)).items(), key=lambda own: abs(len(own[1]) - 300))])
    )


def _timed(work, *words):
    """With an empty folder `scratch`."""

    def fresh():
        shutil.rmtree(work.folder / "scratch", ignore_errors=True)
        (work.folder / "scratch").mkdir()

    return process(*words, fresh=fresh, repeats=REPEATS)


def _rows(table):
    return len(table.read_bytes().splitlines())


def sequences(work):
    plmdb.createdb(SWISS_PROT, database := work.folder / "swissprot-letters")
    return database


def embedded(work):
    """This takes hours once."""
    if not (database := work.folder / f"swissprot-{work.model}").exists():
        plmdb.createdb(SWISS_PROT, database)
    plmdb.embeddb(database, model=work.model)
    return database


def from_fasta(work):
    """Each program builds its own database."""
    table, scratch = work.folder / "out.m8", work.folder / "scratch"
    blast = (
        'makeblastdb -in "$1" -dbtype prot -out "$2" && blastp -query "$3" -db "$2" -outfmt 6 -out "$4" -num_threads $5'
    )
    for count in (20, 100):
        files = _queries(work, count), SWISS_PROT, table, scratch
        programs = {
            "plmdb": (*PLMDB, "easy-search", *files, "--preset", "fast", "--model", work.model, *ON_THREADS),
            "blastp": ("sh", "-c", blast, "sh", SWISS_PROT, scratch / "db", files[0], table, THREADS),
            "mmseqs": ("mmseqs", "easy-search", *files, "-s", 7.5, *ON_THREADS),
        }
        for name, words in programs.items():
            yield {"queries": count, "program": name, **_timed(work, *words), "rows": _rows(table)}


def one_query(work):
    """Against built databases. A start-up is what the same command takes for a target of one protein."""
    query, table, blast = _one_query(work), work.folder / "out.m8", work.folder / "blast-whole"
    for name, fasta in (("whole", SWISS_PROT), ("start-up", query)):
        process("makeblastdb", "-in", fasta, "-dbtype", "prot", "-out", blast, repeats=1)
        words = "-query", query, "-db", blast, "-outfmt", 6, "-out", table, "-num_threads", THREADS
        yield {"program": "blastp", "target": name} | process("blastp", *words, repeats=5)
    words = "easy-search", query, sequences(work), table, "--preset", "fast", "--model", work.model
    yield {"program": "plmdb"} | process(*PLMDB, *words, *ON_THREADS, repeats=5)
    searcher = plmdb.Searcher(sequences(work), preset="fast", model=work.model)
    yield {"program": "plmdb.Searcher", "seconds": round(seconds(searcher.search, query, repeats=5), 3)}


def beside_blastp(work):
    queries, swiss_prot, blast = swiss_prot_hits(work)
    target = sequences(work) if work.preset == "fast" else embedded(work)
    yield agreement(work, "whole", queries, swiss_prot, blast, swiss_prot, target)


def embedding_rates(work):
    """Of 150 proteins from all over it, with each model loaded already."""
    every = Sequences.open(sequences(work))
    sample = Sequences.in_memory([every[row] for row in spread(range(len(every)), 150)])
    with Workers(THREADS).working() as workers:
        for model in (DEFAULT_MODEL, "student-28m", "student-6m"):
            embed = Embedder(Encoder.new(REGISTRY[model], "calibrated")).in_memory
            embed(Sequences.in_memory([every[0]]), workers)
            rate = len(sample.residues) / seconds(embed, sample, workers, repeats=REPEATS)
            yield {"model": model, "residues": len(sample.residues), "per_second": round(rate)}


def linclust(work):
    criteria, scratch = ("--min-seq-id", 0.3, "-c", 0.8, "--cov-mode", 1), work.folder / "scratch"
    programs = {"plmdb": (*PLMDB, "easy-linclust"), "mmseqs cluster": ("mmseqs", "easy-cluster")}
    for name, words in programs.items():
        timed = _timed(work, *words, SWISS_PROT, scratch / "out", scratch / "tmp", *criteria, *ON_THREADS)
        left = read_proteins(scratch / "out_rep_seq.fasta")
        yield {"program": name, **timed, "representatives": len(left), "residues": sum(map(len, left.values()))}


def both_ways(work):
    """Up to 30 relatives of each of 60 queries, remote ones too, embedded in full and by representatives.

    The queries are those 60 and every fifth target. E-values and the cutoff are as in Swiss-Prot.
    """
    seeds, swiss_prot = _queries(work, 60), read_proteins(SWISS_PROT)
    relatives = found_hits(work, "relatives", seeds, sequences(work), preset="fast", evalue=10)
    chosen = relatives.sample(frac=1, random_state=0).groupby("query").head(30).target
    targets = {name: swiss_prot[name] for name in sorted(set(chosen)) if len(swiss_prot[name]) <= 1000}
    queries = work.fasta("redundant-query", read_proteins(seeds) | dict(list(targets.items())[::5]))
    tables, fasta = {}, work.fasta("redundant", targets)
    full, borrowing = work.folder / f"redundant-full-{work.model}", work.folder / f"redundant-{work.model}"
    for database, representatives in ((borrowing, True), (full, False)):
        if not database.exists():
            plmdb.createdb(fasta, database)
        plmdb.embeddb(
            database, like=None if representatives else borrowing, model=work.model, representatives=representatives
        )
        hits = found_hits(work, "redundant", queries, database, "query,target,evalue,pident", db_size=len(swiss_prot))
        tables[representatives] = hits.set_index(["query", "target"])
    both = tables[False].join(tables[True].add_suffix("_borrowed"))
    sure, new = both[both.evalue < 1e-3], tables[True].drop(tables[False].index, errors="ignore")
    yield {
        "targets": len(targets),
        "residues": sum(map(len, targets.values())),
        "embedded": len(embedding_of(borrowing).segments.residues),
        "below_1e-3": len(sure),
        "of_those_reported": sure.evalue_borrowed.notna().mean(),
        "of_those_below_1e-3": (sure.evalue_borrowed < 1e-3).mean(),
        "above_50%": [int((both.pident > 50).sum()), int(both.evalue_borrowed[both.pident > 50].notna().sum())],
        "all_rows": [len(both), int(both.evalue_borrowed.notna().sum())],
        "new_rows": [len(new), int((new.evalue < 1e-3).sum())],
    }


def default_table(work):
    """SCOPe40-test is added to Swiss-Prot and searched; hits to Swiss-Prot are left out of the count."""
    source, target = (
        sequences(work) if work.preset == "fast" else embedded(work),
        work.folder / f"with-scope-{work.preset}",
    )
    plmdb.createdb(SCOPE, domains := work.folder / "scope-letters")
    if not target.exists():
        plmdb.concatdbs(source, domains, target)
    table, names = work.search("with-scope", SCOPE, target), {name.encode() for name in read_proteins(SCOPE)}
    rows = table.read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join(row for row in rows if row.split(b"\t", 2)[1] in names))
    ranking = Ranking.read(SCOPE, table)
    yield from ({"rows": len(rows), "evalue": cutoff, **reported_shares(ranking, cutoff)} for cutoff in (np.inf, 0.01))


def _mmseqs_index(work):
    if not (target := work.folder / "swissprot-mmseqs").exists():
        mmseqs("createdb", SWISS_PROT, target)
        mmseqs("createindex", target, work.folder / "mmseqs", "-s", 7.5)
    return target


def mmseqs_search(work):
    table, options = work.folder / "out.m8", ("-s", 7.5, "--db-load-mode", 2, *ON_THREADS)
    for query in (_queries(work, 500), _one_query(work)):
        timed = _timed(
            work, "mmseqs", "easy-search", query, _mmseqs_index(work), table, work.folder / "scratch", *options
        )
        yield {"query": query.stem, **timed, "rows": _rows(table)}


def search(work):
    """With the index, and with the queries' embedding apart. `mmseqs-search` is the peer."""
    target, table = embedded(work), work.folder / "out.m8"
    yield {"createindex": command("createindex", target), "megabytes": megabytes(target)}
    yield {"embedded_residues": len(embedding_of(target).segments.residues)}
    queries = work.database(_queries(work, 500), work.model)
    yield from index_recall(queries, target, work.model)
    yield {"warm_query": round(seconds(plmdb.Searcher(target).search, _one_query(work), repeats=REPEATS), 3)}
    for options in ((), ("-e", 0.001, "--max-accept", 300)):  # the latter are like MMseqs2's defaults
        timed = _timed(work, *PLMDB, "easy-search", queries, target, table, *options, *ON_THREADS)
        yield {"queries": 500, "options": options, **timed, "rows": _rows(table)}


if __name__ == "__main__":
    run(
        __doc__,
        [
            from_fasta,
            one_query,
            beside_blastp,
            embedding_rates,
            linclust,
            both_ways,
            default_table,
            mmseqs_search,
            search,
        ],
    )
