"""Time every step beside its peers, on the same threads. A ratio above 1 means that plmdb is faster."""

import gzip
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import plmdb
from benchmarks import peers
from benchmarks.common import DEBIAN, mmseqs, on_threads, read_proteins, run
from benchmarks.measures import DATA
from benchmarks.timing import THREADS, both_ways, cached_product_rate, held_to_avx2, numpy_bandwidth, process, seconds
from plmdb.db.results import Result, derive_result
from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import Holdings
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.checkpoints import read_esm
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.files import locate
from plmdb.encoders.registry import find_model
from plmdb.options import SearchOptions
from plmdb.parallel import Workers
from plmdb.scoring.hits import Hits, take
from plmdb.scoring.neighbours import Vectors, best_of, nearest
from plmdb.searching.preparing import plan_search, prepare_search

SCOPE = DATA / "scope/test.fasta"
_EMBED_RUNS = 3
_EMBED = """
import shutil, sys, time, plmdb
for _ in range(int(sys.argv[6])):
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    plmdb.createdb(sys.argv[1], sys.argv[2])
    started = time.perf_counter()
    plmdb.embeddb(sys.argv[2], model=sys.argv[3], representation=sys.argv[4], threads=int(sys.argv[5]))
    print(time.perf_counter() - started)
"""


def _ratio(theirs, ours):
    return round(min(theirs) / ours, 2)


def embeddb(work):
    """Residues a second. Ours is the whole command on a warm process; the peers only run their forward pass."""
    model, proteins = find_model(work.model), read_proteins(DEBIAN / "QUERY.fasta.gz")
    long = {name: own for name, own in proteins.items() if 450 < len(own) < 700}
    sets = {"short": dict(list(read_proteins(SCOPE).items())[::70]), "long": dict(list(long.items())[:10])}
    theirs = {name: {} for name in sets}
    for peer, embed in peers.embedders(locate(model), work.folder / f"{model.name}.onnx", THREADS):
        embed([b"MKVLE" * 30] * THREADS)
        for name, own in sets.items():
            theirs[name][peer] = seconds(embed, list(own.values()), repeats=_EMBED_RUNS)
    shape, depth = read_esm(locate(model)).shape, Encoder.new(model, None).calibration.layers.max()
    for name, own in sets.items():
        fasta, residues = work.fasta(name, own), sum(map(len, own.values()))

        def ours(representation="calibrated", threads=THREADS, env=None, fasta=fasta):
            words = [
                sys.executable,
                "-c",
                _EMBED,
                fasta,
                work.folder / "timed",
                work.model,
                representation,
                str(threads),
                str(_EMBED_RUNS),
            ]
            return min(map(float, subprocess.check_output(words, env=env).split()))

        times = {
            "default": ours(),
            "all layers": ours("mean"),
            "AVX2": ours(env=held_to_avx2()),
            "1 thread": ours(threads=1),
        }
        database = work.folder / "timed"
        cli = process(
            sys.executable,
            "-m",
            "plmdb",
            "embeddb",
            database,
            "--model",
            work.model,
            fresh=lambda d=database, f=fasta: (shutil.rmtree(d), plmdb.createdb(f, d)),
            repeats=1,
        )
        products = residues * depth * shape.width * (4 * shape.width + 2 * shape.inner_width)
        yield {
            "set": name,
            "residues": residues,
            "per_second": {key: round(residues / time) for key, time in (times | theirs[name]).items()},
            "ratio": {key: _ratio(theirs[name].values(), time) for key, time in times.items() if key != "1 thread"},
            "threads_gain": round(times["1 thread"] / times["default"], 2),
            "share_of_cached_product": round(products / times["default"] / cached_product_rate(), 2),
            "cli": cli,
        }


def scan(work):
    """The exact top 300 of a million random vectors."""
    rng = np.random.default_rng(0)
    targets, queries = (rng.standard_normal((count, 256), np.float32) for count in (1_000_000, 1000))
    packed, edges = (
        Vectors.quantised(targets, np.arange(len(targets) + 1)),
        np.linspace(0, len(targets), THREADS + 1, dtype=int),
    )

    def ours(own):
        own = Vectors.quantised(own, np.arange(len(own) + 1))
        parts = on_threads(lambda part: nearest(own, packed, *part, 300), itertools.pairwise(edges), THREADS)
        return [best_of(found, 300) for found in zip(*parts, strict=True)]

    scanners = {"plmdb": ours} | dict(peers.scanners(targets, 300, THREADS))
    for count in (1, 1000):
        times = {name: seconds(own, queries[:count], repeats=8 if count == 1 else 2) for name, own in scanners.items()}
        own = times.pop("plmdb")
        limit = packed.values.size * max(1 / numpy_bandwidth(), count / cached_product_rate())
        yield {
            "queries": count,
            "seconds": round(own, 4),
            "peers": {name: round(time, 4) for name, time in times.items()},
            "ratio": _ratio(times.values(), own),
            "share_of_cached_product_or_bandwidth": round(limit / own, 2),
        }


def _built(work):
    """Embedded databases. Debian's 20,000 get the 8M model: the search itself is the same for every model."""
    sets = {
        "scope": (SCOPE, SCOPE, work.model),
        "debian": (DEBIAN / "QUERY.fasta.gz", DEBIAN / "DB.fasta.gz", "esm2-8m"),
    }
    for name, (*fastas, model) in sets.items():
        yield name, fastas, [work.database(fasta, model) for fasta in fastas]


def steps(work):
    """prefilter, predict and align as commands, and the alignment against a BLAS product and a plain loop."""
    for name, _, databases in _built(work):
        pref, pred, aln = (work.folder / f"{name}-{step}" for step in ("pref", "pred", "aln"))
        row = {"prefilter": both_ways("prefilter", *databases, pref, output=pref, repeats=1)}
        row["predict"] = both_ways("predict", *databases, pref, pred, output=pred, repeats=1)
        row["align"] = both_ways("align", *databases, pred, aln, output=aln, repeats=1)
        options = SearchOptions.of({})
        plan = plan_search(*map(Holdings.open, databases), options, "search")
        queries, pipeline = prepare_search(plan, options, Workers())
        target, scoring = pipeline.target, pipeline.target.encoder.space.scoring
        stored = Result.open(pref, queries.sequences, target.sequences).batches(2**20)
        pairs = [
            (query.coded.residues, target.codes(hits["target"]))
            for batch in queries.with_hits(stored)
            for query, hits in batch
        ]
        cells = np.array([len(query.letters) * candidates.lengths.sum() for query, candidates in pairs])
        floats = pairs[0][1].residues.codes.astype(np.float32)

        def theirs(pair, floats=floats, scoring=scoring):
            query, (_, starts, lengths) = pair
            candidates = [floats[start : start + length] for start, length in zip(starts, lengths, strict=True)]
            return peers.blas_and_loop(query.codes.astype(np.float32), candidates, scoring)

        def ours(pair, scoring=scoring):
            return scoring.aligner(pair[0]).scores(*pair[1])

        # Both score every cell of every 25th query's candidates; the command itself skips hopeless pairs.
        own, peer = (
            cells[::25].sum() / seconds(lambda f, some: on_threads(f, some, THREADS), scorer, pairs[::25])
            for scorer in (ours, theirs)
        )
        yield {
            "set": name,
            **row,
            "gigacells_per_second": {"plmdb": round(own / 1e9, 2), "peer": round(peer / 1e9, 2)},
            "ratio": round(own / peer, 1),
            "command_ratio": round(cells.sum() / row["align"]["api_seconds"] / peer, 1),
            "share_of_cached_product": round(own * floats.shape[1] / cached_product_rate(), 2),
        }


def search(work):
    for name, fastas, databases in _built(work):
        folder, result = work.folder / "mmseqs-search", work.folder / f"{name}-search"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for side, fasta in zip("QT", fastas, strict=True):
            mmseqs("createdb", fasta, folder / side)
        words = [folder / part for part in ("Q", "T", "aln", "tmp")]

        def fresh(words=words):
            mmseqs("rmdb", words[2])
            shutil.rmtree(words[3], ignore_errors=True)

        theirs = process("mmseqs", "search", *words, "-s", 7.5, "-a", "--threads", THREADS, fresh=fresh)
        ours = both_ways("search", *databases, result, output=result)
        size = sum(file.stat().st_size for file in databases[1].rglob("*"))
        residues = sum(map(len, read_proteins(fastas[1]).values()))
        yield {
            "set": name,
            **ours,
            "mmseqs": theirs,
            "ratio": _ratio([theirs["seconds"]], ours["cli"]["seconds"]),
            "bytes_per_residue": round(size / residues, 1),
        }


def from_fasta(work):
    """SCOPe40-test against itself with nothing kept, so embedding is included."""
    words = ["easy-search", SCOPE, SCOPE, work.folder / "out.m8", "--model", work.model]
    yield process(sys.executable, "-m", "plmdb", *words, repeats=1)


def createdb(work):
    """Debian's 20,000 proteins, once and fifty times over under new ids."""
    text = gzip.decompress((DEBIAN / "DB.fasta.gz").read_bytes())
    for copies in (1, 50):
        fasta, database = work.folder / "many.fasta", work.folder / "many"
        with fasta.open("wb") as file:
            file.writelines(text.replace(b"|", b"|%d_" % copy) for copy in range(copies))
        ours = both_ways("createdb", fasta, database, output=database)
        theirs = process("mmseqs", "createdb", fasta, work.folder / "many-mmseqs")
        yield {
            "proteins": 20_000 * copies,
            **ours,
            "mmseqs": theirs,
            "ratio": _ratio([theirs["seconds"]], ours["cli"]["seconds"]),
        }


def convertalis(work):
    """SCOPe40-test's hits, once and eight times over."""
    _, _, (database, _) = next(_built(work))
    plmdb.search(database, database, work.folder / "every", evalue=10_000)
    plmdb.convert2mmseqs(database, work.folder / "scope-mmseqs")
    sequences = Sequences.open(database)
    every = Result.open(work.folder / "every", sequences, sequences)
    for copies in (1, 8):
        batches = [
            Hits(
                hits.first_query, hits.counts * copies, take(hits.columns, np.arange(hits.counts.sum()).repeat(copies))
            )
            for hits in every.batches(2**14)
        ]
        derive_result(work.folder / "repeated", [every], f"{copies} copies", batches)
        plmdb.convert2mmseqs([database, database, work.folder / "repeated"], work.folder / "repeated-mmseqs")
        ours = both_ways("convertalis", database, database, work.folder / "repeated", work.folder / "out.m8")
        paths = [work.folder / name for name in ("scope-mmseqs", "scope-mmseqs", "repeated-mmseqs", "out.m8")]
        theirs = process("mmseqs", "convertalis", *paths, "--threads", THREADS)
        yield {
            "hits": sum(hits.counts.sum() for hits in batches),
            **ours,
            "mmseqs": theirs,
            "ratio": _ratio([theirs["seconds"]], ours["cli"]["seconds"]),
        }


def pfamannotate(work):
    """Both read the same pressed models."""
    models, fasta, database = work.folder / "Pfam.hmm", DATA / "pfam/reference/input.fasta", work.folder / "pfam-timed"
    models.write_bytes(gzip.decompress((DATA / "pfam/Pfam-subset.hmm.gz").read_bytes()))
    subprocess.run(["hmmpress", "-f", models], check=True, stdout=subprocess.DEVNULL)
    theirs = process("hmmscan", "--cut_ga", "--cpu", THREADS, "--noali", models, fasta)
    for hmm in (models, DATA / "pfam/Pfam-subset.hmm.gz"):
        ours = process(
            sys.executable,
            "-m",
            "plmdb",
            "pfamannotate",
            database,
            "--hmm",
            hmm,
            "--clans",
            DATA / "pfam/Pfam-subset.hmm.dat",
            fresh=lambda: (shutil.rmtree(database, ignore_errors=True), plmdb.createdb(fasta, database)),
        )
        yield {
            "models": hmm.name,
            "cli": ours,
            "hmmscan": theirs,
            "ratio": _ratio([theirs["seconds"]], ours["seconds"]),
        }


def _query():
    return next(own for own in read_proteins(DEBIAN / "QUERY.fasta.gz").values() if 295 < len(own) < 305)


def one_query(work):
    """From process start to table, against importing transformers and embedding the query."""
    _, _, (database, _) = next(_built(work))
    protein = _query()
    ours = both_ways("easy-search", work.fasta("one", {"query": protein}), database, work.folder / "out.m8", repeats=3)
    script = (
        "import sys, torch, transformers as t; torch.set_grad_enabled(False); "
        "tokens = t.EsmTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors='pt'); "
        "t.EsmModel.from_pretrained(sys.argv[1])(**tokens)"
    )
    theirs = process(sys.executable, "-c", script, find_model(work.model).source, protein.decode(), repeats=3)
    yield {**ours, "transformers": theirs, "ratio": _ratio([theirs["seconds"]], ours["cli"]["seconds"])}


_HOLD = """
import sys, plmdb
searcher = plmdb.Searcher(sys.argv[1], threads=1, db_load_mode=3)
searcher.search(sys.argv[2])
print(flush=True)
sys.stdin.read()
"""


def warm(work):
    """A warm searcher against Debian's 20,000, and the memory that eight of them hold for that target."""
    *_, (_, (_, fasta), (_, database)) = _built(work)
    protein = _query().decode()
    plmdb.createdb(work.fasta("one", {"query": _query()}), work.folder / "one")
    sequences = Sequences.open(work.folder / "one")
    embedding = {
        model: seconds(
            lambda encoder: Embedder(encoder).in_memory(sequences, Workers()),
            Encoder.new(find_model(model), None),
            repeats=5,
        )
        for model in ("esm2-8m", work.model)
    }
    whole = seconds(plmdb.Searcher(database).search, protein, repeats=5)
    theirs = work.folder / "debian-mmseqs"
    mmseqs("createdb", fasta, theirs)
    mmseqs("createindex", theirs, work.folder / "mmseqs")
    indexed = process(
        "mmseqs",
        "easy-search",
        work.folder / "one.fasta",
        theirs,
        work.folder / "out.m8",
        work.folder / "mmseqs",
        "--db-load-mode",
        2,
    )
    yield {
        "seconds": round(whole, 3),
        "embedding": {model: round(time, 3) for model, time in embedding.items()},
        "times_embedding": {
            model: round((whole - embedding["esm2-8m"] + time) / time, 2) for model, time in embedding.items()
        },
        "mmseqs": indexed,
    }
    words = [sys.executable, "-c", _HOLD, database, protein]
    holders = [subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(8)]
    assert all(holder.stdout.readline() for holder in holders)
    maps = [Path(f"/proc/{holder.pid}/smaps").read_text() for holder in holders]
    shares = re.findall(rf"{re.escape(str(database.resolve()))}/.*?^Pss: +(\d+)", "".join(maps), re.S | re.M)
    for holder in holders:
        holder.communicate()
    size = sum(file.stat().st_size for file in database.rglob("*"))
    yield {"target_mb": size >> 20, "held_by_eight_mb": sum(map(int, shares)) >> 10}


if __name__ == "__main__":
    run(__doc__, [embeddb, scan, steps, search, from_fasta, createdb, convertalis, pfamannotate, one_query, warm])
