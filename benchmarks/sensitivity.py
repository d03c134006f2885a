"""What plmdb finds, and whether its E-values hold."""

import numpy as np
import pandas as pd

import plmdb
from benchmarks.common import DEBIAN, Work, mmseqs, read_proteins, run
from benchmarks.measures import DATA, Ranking, measure, reported_shares
from plmdb.readers.identifiers import short_id
from plmdb.training import decoys
from plmdb.training.proteins import merged_fold, read_labelled, scope_level

SCOPE, CATH, MULTIDOMAIN = (DATA / "scope/test.fasta", DATA / "cath/cath20.fasta", DATA / "pfam/multidomain.fasta")
PFAM = {"hmm": DATA / "pfam/Pfam-subset.hmm.gz", "clans": DATA / "pfam/Pfam-subset.hmm.dat"}
CUTS = (0.01, 0.1, 1)


def _table(path, columns):
    return pd.read_csv(path, sep="\t", names=columns.split(","), dtype={"query": str, "target": str})


def found_hits(work, name, query, target, columns="query,target,evalue", **options):
    return _table(work.search(name, query, target, format_output=columns, **options), columns)


def _annotated(work, fasta):
    """A database with domains, which takes its embeddings from the work folder."""
    database = work.folder / f"{fasta.stem}-pfam"
    plmdb.createdb(fasta, database)
    plmdb.pfamannotate(database, **PFAM)
    return database


def scope(work):
    for rounds in (1, 3):
        table = work.search(f"scope-{rounds}", SCOPE, SCOPE, evalue=10_000, num_iterations=rounds)
        false = measure("evalue", SCOPE, table)
        shares = reported_shares(Ranking.read(SCOPE, table), 2 * 2207 / 570_000)  # E = 2 in Swiss-Prot
        yield {"iterations": rounds, **measure("scope", SCOPE, table), "false_per_query": false, "reported": shares}


def float32(work):
    """What int8 costs. It uses a folder of its own, as float32 embeddings would serve later runs too."""
    own = Work(work.folder / "float32", work.model)
    yield measure("scope", SCOPE, own.search("scope", SCOPE, SCOPE, evalue=10_000, precision="float32"))


def small_databases(work):
    """False hits per query, pooled over ten databases that each hold a tenth of SCOPe40-test."""
    folds = {name: merged_fold(label) for name, label, _ in read_labelled(SCOPE)}
    proteins = list(read_proteins(SCOPE).items())
    for rounds in (1, 3):
        false = []
        for part in np.array_split(np.random.default_rng(0).permutation(len(proteins)), 10):
            tenth = work.fasta("tenth", dict(proteins[i] for i in part))
            hits = found_hits(work, "tenth", tenth, tenth, evalue=1, num_iterations=rounds)
            false += hits.evalue[hits["query"].map(folds) != hits.target.map(folds)].tolist()
        yield {"iterations": rounds} | {cut: np.sum(np.array(false) <= cut) / len(proteins) for cut in CUTS}


def families(work):
    """Pairs of SCOPe40-test that share a cluster, against those that share a superfamily."""
    labels, prefix = {name: scope_level(label, 3) for name, label, _ in read_labelled(SCOPE)}, work.folder / "families"
    ours = {"model": work.model, "preset": work.preset}
    programs = {
        "plmdb": lambda: plmdb.easy_cluster(SCOPE, prefix, work.folder / "tmp", **ours),
        "mmseqs": lambda: mmseqs("easy-cluster", SCOPE, prefix, work.folder / "mmseqs", "-s", 7.5),
    }
    for name, cluster in programs.items():
        cluster()
        table = _table(f"{prefix}_cluster.tsv", "query,target")
        table["label"] = table.target.map(labels)
        right, joined, related = (
            (table.groupby(keys).size() ** 2).sum() - len(table) for keys in (["query", "label"], "query", "label")
        )
        yield {
            "program": name,
            "clusters": table["query"].nunique(),
            "recall": right / related,
            "precision": right / joined,
        }


def cath(work):
    yield measure("cath", CATH, work.search("cath", CATH, CATH, evalue=1e6, max_accept=2))


def multidomain(work):
    for pfam in (False, True):
        source = _annotated(work, MULTIDOMAIN) if pfam else MULTIDOMAIN
        table = work.search(f"multidomain-{pfam}", source, source, evalue=30)
        yield {"pfam": pfam, **measure("pfam", MULTIDOMAIN, table)}


def _methods(work, methods):
    for fasta, name, options in ((SCOPE, "scope", {}), (CATH, "cath", {"max_accept": 2})):
        for pfam in (False, True):
            for method, own in methods(name, pfam).items():
                source = _annotated(work, fasta) if pfam else fasta
                table = work.search(f"{name}-{method}-{pfam}", source, source, evalue=1e9, **options | own)
                yield {"set": name, "method": method, "pfam": pfam, **measure(name, fasta, table)}


def with_pfam(work):
    return _methods(work, lambda _, pfam: {"default": {}} if pfam else {})


def presets(work):
    """PLMAlign is slow, so it sees the best 100 candidates, and for top-1 the best 10. knn ignores Pfam."""

    def methods(name, pfam):
        plmsearch = {"plmsearch": {"preset": "plmsearch", "max_seqs": 100 if name == "scope" else 10}}
        return plmsearch if pfam else plmsearch | {"knn": {"preset": "knn"}}

    return _methods(work, methods)


def _aligned_pairs(first, second, origin=(0, 0)):
    used = np.array([list(first), list(second)]) != "-"
    return set(map(tuple, (used.cumsum(axis=1).T + origin)[used.all(axis=0)].tolist()))


def homstrad(work):
    """F1 of aligned pairs against structure alignments under 20% identity."""
    reference = pd.read_csv(DATA / "alignments/homstrad.tsv", sep="\t").query("identity < 0.2")
    sides = [
        work.fasta(f"homstrad-{column}", {str(i): text.encode() for i, text in reference[column].items()})
        for column in ("aln1", "aln2")
    ]
    columns = "query,target,qstart,tstart,qaln,taln"
    for scoring in ("codes", "blosum62"):
        hits = found_hits(work, "homstrad", *sides, columns, evalue=1e9, scoring=scoring)
        total = 0
        for hit in hits[hits["query"] == hits.target].itertuples():
            found = _aligned_pairs(hit.qaln, hit.taln, (hit.qstart - 1, hit.tstart - 1))
            true = _aligned_pairs(*reference.loc[int(hit.query), ["aln1", "aln2"]])
            total += 2 * len(found & true) / (len(found) + len(true))
        yield {"scoring": scoring, "pairs": len(reference), "f1": total / len(reference)}


def fragments(work):
    """60 residues of the longest proteins, 30% of them changed, searched in both directions."""
    rng, proteins = np.random.default_rng(0), read_proteins(MULTIDOMAIN)
    longest = sorted(proteins, key=lambda name: -len(proteins[name]))[:20]
    places = [(name, int(start)) for name in longest for start in rng.integers(len(proteins[name]) - 60, size=5)]
    pieces = {
        f"piece{i}": decoys.mutated(rng, proteins[name][at : at + 60], 0.3) for i, (name, at) in enumerate(places)
    }
    among_others = work.fasta("pieces-among-others", pieces | read_proteins(SCOPE))
    searches = {
        "piece as query": (work.fasta("pieces", pieces), MULTIDOMAIN, "query,target,tstart,tend"),
        "piece as target": (
            work.fasta("longest", {n: proteins[n] for n in longest}),
            among_others,
            "target,query,qstart,qend",
        ),
    }
    for direction, (query, target, columns) in searches.items():
        hits = _table(work.search("fragments", query, target, format_output=columns), "piece,whole,start,end")
        spans = {(hit.piece, hit.whole): (hit.start - 1, hit.end) for hit in hits.itertuples()}
        errors = [
            np.abs(np.subtract(spans[f"piece{i}", name], (at, at + 60))).max()
            for i, (name, at) in enumerate(places)
            if (f"piece{i}", name) in spans
        ]
        lengths = [len(proteins[longest[i]]) for i in (-1, 0)]
        yield {
            "direction": direction,
            "of": len(places),
            "found": len(errors),
            "ends_within_10": sum(e <= 10 for e in errors),
            "lengths": lengths,
        }


def _debian_sample(work):
    """Every fifth query, all of MMseqs2's top ten hits for them, and every fortieth other protein."""
    query, target, table = (work.folder / f"debian-{name}" for name in ("query.fasta", "target.fasta", "mmseqs.m8"))
    if not table.exists():
        work.fasta("debian-query", dict(list(read_proteins(DEBIAN / "QUERY.fasta.gz").items())[2::5]))
        mmseqs("easy-search", query, DEBIAN / "DB.fasta.gz", work.folder / "all.m8", work.folder / "mmseqs", "-s", 7.5)
        near = set(pd.read_csv(work.folder / "all.m8", sep="\t", header=None).groupby(0).head(10)[1])
        proteins = read_proteins(DEBIAN / "DB.fasta.gz")
        kept = [name for i, name in enumerate(proteins) if i % 40 == 0 or short_id(name.encode()).decode() in near]
        work.fasta("debian-target", {name: proteins[name] for name in kept})
        mmseqs(
            "easy-search",
            query,
            target,
            table,
            work.folder / "mmseqs",
            "-s",
            7.5,
            "--format-output",
            "query,target,evalue",
        )
    return query, target, table


def close_homologs(work):
    """The share of MMseqs2's top five hits below E = 1e-10 that are reported."""
    return sure_hits_found(work, *_debian_sample(work))


def sure_hits_found(work, query, target, table, **options):
    sure = _table(table, "query,target,evalue").groupby("query").head(5).query("evalue < 1e-10")
    for max_seqs in (300, 20):
        hits = found_hits(
            work, "close", query, target, "query,target,qseq,tseq", max_seqs=max_seqs, dialect="mmseqs", **options
        )
        identical = hits[hits.qseq == hits.tseq]["query"].nunique()
        yield {
            "max_seqs": max_seqs,
            "sure": len(sure),
            "found": len(sure.merge(hits, on=["query", "target"])),
            "queries_with_a_copy": identical,
            "copy_first": len(hits.groupby("query").head(1).query("qseq == tseq")),
        }


def mmseqs_on_debian(work):
    fastas, table = [DEBIAN / name for name in ("QUERY.fasta.gz", "DB.fasta.gz")], work.folder / "debian-all.m8"
    mmseqs("easy-search", *fastas, table, work.folder / "mmseqs", "-s", 7.5, "--format-output", "query,target,evalue")
    return table


def all_close_homologs(work):
    """The same on all of Debian's 500 against 20,000, with the 8M model."""
    databases = (work.database(DEBIAN / name, "esm2-8m") for name in ("QUERY.fasta.gz", "DB.fasta.gz"))
    return sure_hits_found(work, *databases, mmseqs_on_debian(work), model="esm2-8m")


def shortcuts(work):
    """The share of an exhaustive alignment's hits that the default search keeps."""
    for name, sides in (("scope", (SCOPE, SCOPE)), ("debian", _debian_sample(work)[:2])):
        every, default = (found_hits(work, "shortcuts", *sides, evalue=evalue) for evalue in (1e4, 0.01))
        yield {"set": name, "exhaustive": (every.evalue < 0.01).sum(), "default": (default.evalue < 0.01).sum()}


def tm_scores(work):
    """The predicted TM-score on folds that training never saw, beside cosine and the lengths alone."""
    tables = {}
    for part in ("train", "test"):
        structures = pd.read_csv(
            DATA / f"scope/calpha_{part}.tsv.gz", sep="\t", index_col="id", usecols=["id", "seq"]
        ).seq
        pairs = pd.read_csv(DATA / f"scope/tmscores_{part}.tsv.gz", sep="\t")
        a, b = np.sort(np.log([pairs[side].map(structures.str.len()) for side in ("id1", "id2")]), axis=0)
        tables[part] = (
            pairs.assign(tm=(pairs.tm1 + pairs.tm2) / 2),
            np.stack([a**0, a, b, a * b, a * a, b * b], axis=1),
        )
    (train, train_lengths), (test, test_lengths) = tables.values()
    test["lengths"] = test_lengths @ np.linalg.lstsq(train_lengths, train.tm)[0]
    fasta, database = (work.fasta("structures", structures.map(str.encode).to_dict()), work.folder / "structures")
    plmdb.createdb(fasta, database)
    for representation in ("calibrated", "mean"):
        options, columns = ({"model": work.model, "representation": representation}, "query,target,similarity,predtm")
        plmdb.embeddb(database, **options)
        plmdb.predict(database, database, None, work.folder / "predicted", **options)
        plmdb.convertalis(database, database, work.folder / "predicted", work.folder / "tm.tsv", format_output=columns)
        both = test.merge(_table(work.folder / "tm.tsv", columns), left_on=["id1", "id2"], right_on=["query", "target"])
        for sample, own in [*both.groupby("sample"), ("all", both)]:
            spearman = own[["predtm", "similarity", "lengths"]].corrwith(own.tm, method="spearman").round(3).to_dict()
            error = round((own.predtm - own.tm).abs().mean(), 4)
            yield {"vectors": representation, "sample": sample, "pairs": len(own), "mae": error, "spearman": spearman}


if __name__ == "__main__":
    run(
        __doc__,
        [
            scope,
            float32,
            small_databases,
            families,
            cath,
            multidomain,
            with_pfam,
            presets,
            homstrad,
            fragments,
            close_homologs,
            all_close_homologs,
            shortcuts,
            tm_scores,
        ],
    )
