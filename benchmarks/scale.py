"""Large databases: the index, growth in time and memory, and targets that are embedded with a small model."""

import shutil

import numpy as np
import pandas as pd

import plmdb
from benchmarks.common import DEBIAN, embedding_of, on_threads, read_proteins, run
from benchmarks.derived import derive
from benchmarks.measures import DATA, measure
from benchmarks.sensitivity import CATH, MULTIDOMAIN, PFAM, SCOPE, mmseqs_on_debian, sure_hits_found
from benchmarks.timing import THREADS, command, seconds
from plmdb.batching import chunks, runs
from plmdb.db.index import Index
from plmdb.scoring.neighbours import best_of, nearest
from plmdb.searching.index import nearest_in_lists
from plmdb.storage.layer import open_layer, own_layers

QUERIES, TARGETS = DEBIAN / "QUERY.fasta.gz", DEBIAN / "DB.fasta.gz"
SMALL = "esm2-8m"
LIMIT = ["--split-memory-limit", "400M"]


def _fresh(work, name):
    shutil.rmtree(work.folder / name, ignore_errors=True)
    return work.folder / name


def megabytes(database):
    return {name: round(open_layer(database, name).nbytes / 1e6) for name in own_layers(database)}


def _derived(work, count, fastas=(TARGETS, CATH, SCOPE, MULTIDOMAIN), with_codes=False):
    database = work.folder / f"derived-{count}-{len(fastas)}-{work.model}"
    if not (database / f"embedding-{work.model}.json").exists():
        derive([work.database(fasta, work.model) for fasta in fastas], database, count, work.model, with_codes)
    return database


def _without_index(database):
    for path in database.glob("index-*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return database


def index_recall(query, target, model, probes=(None,)):
    """Of the exact top 100 by vectors, and how long all queries and a single one take, on all threads."""
    embedding = embedding_of(target, model)
    queries, targets, index = embedding_of(query, model).vectors, embedding.vectors, Index.find(embedding)
    batches = [queries.part(run.start, run.stop) for run in runs(np.diff(queries.offsets).tolist(), 256)]
    proteins, found = range(embedding.proteins), {}

    def exact(batches):
        found[0] = []
        for batch in batches:
            blocks = chunks(proteins, min(2**17, -(-len(proteins) // THREADS)))
            parts = on_threads(
                lambda rows, own=batch: nearest(own, targets, rows.start, rows.stop, 100), blocks, THREADS
            )
            found[0] += [best_of(own, 100) for own in zip(*parts, strict=True)]

    def indexed(batches, probes):
        parts = on_threads(
            lambda batch: [
                nearest_in_lists(index, batch.part(row, row + 1), targets, 100, probes)
                for row in range(len(batch.offsets) - 1)
            ],
            batches,
            THREADS,
        )
        found[1] = [own for part in parts for own in part]

    singles = [[queries.part(row, row + 1)] for row in range(0, len(queries.offsets) - 1, 50)]
    one, every = np.mean([seconds(exact, own) for own in singles]), seconds(exact, batches)
    for own in probes:
        times = np.mean([seconds(indexed, single, own) for single in singles]), seconds(indexed, batches, own)
        shared = [len(np.intersect1d(a[0], b[0])) for a, b in zip(found[0], found[1], strict=True)]
        yield {
            "proteins": len(proteins),
            "vectors": len(targets.values),
            "lists": len(index.layer["radii"]),
            "probes": own,
            "recall": round(np.mean(shared) / 100, 4),
            "all_queries": {"exact": round(every, 2), "index": round(times[1], 2), "ratio": round(every / times[1], 1)},
            "one_query": {"exact": round(one, 4), "index": round(times[0], 4), "ratio": round(one / times[0], 1)},
        }


def index(work):
    """Debian's 500 real queries against five million derived proteins."""
    query, target = work.database(QUERIES, work.model), _without_index(_derived(work, 5_000_000))
    yield {"createindex": command("createindex", target), "megabytes": megabytes(target)}
    yield from index_recall(query, target, work.model, (None, 16, 128))
    for name, options in (("index", []), ("exact", ["--probes", 0])):
        yield {"prefilter": name} | command("prefilter", query, target, _fresh(work, "pref"), *options)


def index_on_real_proteins(work):
    """SCOPe40-test alone, where every list is visited, and among Debian's 20,000, where few are."""
    query, among, table = work.database(SCOPE, work.model), _fresh(work, "among"), work.folder / "among.m8"
    plmdb.concatdbs(query, work.database(TARGETS, work.model), among)
    alone, names = _fresh(work, "alone"), read_proteins(SCOPE).keys()
    plmdb.lndb(query, alone)
    for target, settings in ((alone, (0, None)), (among, (0, None, 32, 8))):
        plmdb.createindex(target, model=work.model)
        for probes in settings:
            plmdb.easy_search(query, target, table, model=work.model, evalue=1e9, probes=probes)
            table.write_text("".join(line for line in table.read_text().splitlines(True) if line.split()[1] in names))
            figures = measure("scope", SCOPE, table)
            yield {"target": target.name, "probes": probes} | {
                key: figures[key] for key in ("family", "superfamily", "fold")
            }
    yield from index_recall(work.database(QUERIES, work.model), among, work.model, (None, 32, 8))
    for probes in (0, None):
        rows = sure_hits_found(work, work.database(QUERIES, work.model), among, mmseqs_on_debian(work), probes=probes)
        yield {"probes": probes} | next(rows)


def graph(work):
    """HNSW for the knn preset: SCOPe40-test against itself, CATH20 and Debian's 20,000, by the small model's means."""
    query, target, knn = work.folder / "graph-query", work.folder / "graph", ["--preset", "knn", "--model", SMALL]
    plmdb.createdb(SCOPE, query)
    plmdb.createdb([SCOPE, CATH, TARGETS], target)
    for database in (query, target):
        command("embeddb", database, *knn)
    yield {"createindex": command("createindex", _without_index(target), *knn), "megabytes": megabytes(target)}
    found = {}
    for name, options in (("exact", ["--probes", 0]), ("index", [])):
        timed = command("prefilter", query, target, _fresh(work, "pref"), *knn, "--max-seqs", 100, *options)
        plmdb.convertalis(query, target, work.folder / "pref", table := work.folder / "graph.m8")
        found[name] = {tuple(line.split()[:2]) for line in table.read_text().splitlines()}
        yield {"prefilter": name, **timed, "recall": round(len(found[name] & found["exact"]) / len(found["exact"]), 4)}


def growth(work):
    """Each step at one size and at ten times that, within a memory limit."""
    real = list(read_proteins(TARGETS).items())[::5]
    for times in (1, 1, 10):  # the first round also compiles kernels
        fasta, database = work.fasta("growth", dict(real[: 400 * times])), _fresh(work, "growth")
        plmdb.createdb(fasta, database)
        row = {"residues": sum(len(own) for _, own in real[: 400 * times])}
        row["embeddb"] = command("embeddb", database, "--model", SMALL, *LIMIT)
        row["pfamannotate"] = command("pfamannotate", database, "--hmm", PFAM["hmm"], "--clans", PFAM["clans"], *LIMIT)
        yield row

        large, query = _without_index(_derived(work, 200_000 * times)), work.database(QUERIES, work.model)
        plmdb.convert2fasta(large, fasta)
        domains = work.folder / "growth.tsv"
        domains.write_text("".join(f"derived{row}\tPF{row % 20_000:05}\t1\t2\n" for row in range(200_000 * times)))
        row = {"targets": 200_000 * times, "createdb": command("createdb", fasta, _fresh(work, "growth"), *LIMIT)}
        row["pfamannotate --from"] = command("pfamannotate", database, "--from", domains, *LIMIT)
        row["prefilter"] = command("prefilter", query, large, _fresh(work, "pref"), *LIMIT)
        row["createindex"] = command("createindex", large, *LIMIT)
        row["prefilter, indexed"] = command("prefilter", query, large, _fresh(work, "pref"), *LIMIT)
        yield row | {"megabytes": megabytes(large)}

        sides = _derived(work, 2000 * times, [SCOPE], True), _derived(work, 50_000, [SCOPE], True)
        pref, pred, aln, swapped = (_fresh(work, name) for name in ("pref", "pred", "aln", "swapped"))
        row = {"queries": 2000 * times, "prefilter": command("prefilter", *sides, pref, *LIMIT)}
        row["predict"] = command("predict", *sides, pref, pred, *LIMIT)
        row["align"] = command("align", *sides, pred, aln, "-e", 1e9, *LIMIT)
        row["search"] = command("search", *sides, _fresh(work, "pref"), "-e", 1e9, *LIMIT)
        row["convertalis"] = command("convertalis", *sides, aln, work.folder / "out.m8", *LIMIT)
        row["swapresults"] = command("swapresults", *sides, aln, swapped, *LIMIT)
        yield row | {"megabytes": megabytes(aln)}


def small_model(work):
    """The share of the default's hits below E = 0.01, copies aside, that the small model's prefilter keeps."""

    def hits(query, target, **options):
        plmdb.easy_search(
            query, target, table := work.folder / "small.m8", format_output="query,target,qseq,tseq", **options
        )
        found = pd.read_csv(table, sep="\t", names=["query", "target", "qseq", "tseq"]).query("qseq != tseq")
        return set(zip(found["query"], found.target, strict=True))

    for fastas in ((SCOPE, SCOPE), (MULTIDOMAIN, MULTIDOMAIN), (QUERIES, TARGETS)):
        # The candidates' codes are in the database already, and are what align would have computed.
        sides = [work.database(fasta, work.model) for fasta in fastas]
        for database in sides:
            plmdb.embeddb(database, model=SMALL, no_codes=True)
        default = hits(*sides, model=work.model)
        kept = {
            count: len(default & hits(*sides, model=SMALL, align_model=work.model, max_seqs=count))
            for count in (100, 300, 1000)
        }
        yield {"target": fastas[1].name, "hits": len(default)} | {
            key: round(own / len(default), 3) for key, own in kept.items()
        }


def proteome(work):
    """5,024 real bacterial proteins, made ready in both ways, and then searched."""
    fastas, one = (
        [MULTIDOMAIN, DATA / "pfam/multidomain_train.fasta"],
        work.fasta("one", dict([next(iter(read_proteins(QUERIES).items()))])),
    )
    for name, options in (("default", ["--model", work.model]), ("small", ["--model", SMALL, "--no-codes"])):
        database, table = _fresh(work, f"proteome-{name}"), work.folder / "out.m8"
        row = {"createdb": command("createdb", *fastas, database), "embeddb": command("embeddb", database, *options)}
        row["megabytes"] = megabytes(database)
        for run_name in ("first query", "again"):
            row[run_name] = command("easy-search", one, database, table, "--align-model", work.model)
        yield {"target": name} | row
    database = work.folder / "proteome-default"
    yield {"all against all": command("search", database, database, _fresh(work, "aln"))}
    yield {"pfamannotate": command("pfamannotate", database, "--hmm", PFAM["hmm"], "--clans", PFAM["clans"])}


if __name__ == "__main__":
    run(__doc__, [index, index_on_real_proteins, graph, growth, small_model, proteome])
