"""plmdb serve over all of Swiss-Prot (PLMDB_SWISSPROT): one query's wait, and twenty clients at once."""

import itertools
import json
import re
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import DEBIAN, ask, read_proteins, run, serving
from benchmarks.sensitivity import found_hits
from benchmarks.swissprot import embedded, sequences
from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import Holdings
from plmdb.options import SearchOptions
from plmdb.parallel import Workers
from plmdb.searching.preparing import embed_queries, plan_search

CLIENTS, SECONDS = 20, 60


def _target(work):
    return sequences(work) if work.preset == "fast" else embedded(work)


def _of_about_300_residues(count):
    proteins = read_proteins(DEBIAN / "QUERY.fasta.gz")
    return dict(sorted(proteins.items(), key=lambda named: abs(len(named[1]) - 300))[:count])


def _wall_time(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def one_query(work):
    """The median of 15 queries, each asked once after the server has answered five others."""
    target, proteins = _target(work), list(_of_about_300_residues(20).values())
    plan = plan_search(None, Holdings.open(target), SearchOptions.of({"preset": work.preset}), "search")
    with serving(target, "--presets", work.preset or "default") as (address, _), Workers().working() as workers:

        def embed(protein):
            embed_queries(Sequences.in_memory([protein], [b"query"]), plan, None, workers)

        def search(protein):
            status, body = ask(
                f"{address}api/search", {"query": protein.decode(), "columns": "target,evalue,qaln,taln"}
            )
            assert status == 200, body
            rows.append(body.count(b'"evalue"'))

        rows = []
        times = np.array([[_wall_time(step, protein) for step in (embed, search)] for protein in proteins])[5:]
    embedding, answer = np.median(times, axis=0).round(3)
    yield {"embedding": embedding, "answer": answer, "slowest": times[:, 1].max().round(3), "rows": np.median(rows[5:])}


def _own_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) >> 10


def many_clients(work):
    """Every answer is compared with the command line's. A client that is refused waits half a second."""
    target, proteins, expected = _target(work), _of_about_300_residues(CLIENTS), defaultdict(list)
    columns = "query,target,qstart,qend,tstart,tend,nident"
    for row in found_hits(work, "clients", work.fasta("clients", proteins), target, columns).to_numpy().tolist():
        expected[row[0]].append(row)
    with (
        serving(target, "--presets", work.preset or "default") as (address, server),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        end = time.monotonic() + SECONDS

        def client(first):
            outcomes = Counter()
            for name in itertools.islice(itertools.cycle(proteins), first, None):
                if time.monotonic() > end:
                    return outcomes
                status, body = ask(
                    f"{address}api/search", {"query": f">{name}\n{proteins[name].decode()}", "columns": columns}
                )
                if status == 200:
                    is_same = [list(hit.values()) for hit in json.loads(body)["hits"]] == expected[name]
                    outcomes["same" if is_same else "different"] += 1
                else:
                    outcomes[json.loads(body)["error"]] += 1
                    time.sleep(0.5)

        running, megabytes = [pool.submit(client, first) for first in range(CLIENTS)], []
        for _ in range(6):
            time.sleep(SECONDS / 6)
            megabytes.append(_own_megabytes(server))
        yield {**sum((own.result() for own in running), Counter()), "own_mb": megabytes}


if __name__ == "__main__":
    run(__doc__, [one_query, many_clients])
