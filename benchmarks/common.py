"""What the benchmarks share: their inputs, and a work folder that keeps embeddings between runs."""

import argparse
import json
import logging
import os
import subprocess
import sys
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from Bio.SeqUtils import seq3

import plmdb
from plmdb.embedding.plan import Holdings, stored_embedding
from plmdb.options import DEFAULT_MODEL, PRESETS, EmbeddingOptions
from plmdb.parallel import Workers
from plmdb.readers.fasta import read_fasta

DEBIAN = Path("/usr/share/doc/mmseqs2/example-data")


def read_proteins(path):
    return {
        name.decode(): sequence
        for records in read_fasta(path, Counter())
        for name, sequence in zip(records.ids, records.sequences, strict=True)
    }


def write_proteins(path, proteins):
    Path(path).write_bytes(b"".join(b">%s\n%s\n" % (name.encode(), own) for name, own in proteins.items()))
    return path


def on_threads(work, items, threads=None):
    with Workers(threads).working() as workers:
        return list(workers.map(work, items))


def embedding_of(database, model=None):
    return stored_embedding(Holdings.open(database), EmbeddingOptions(model))


def mmseqs(*words):
    subprocess.run(["mmseqs", *map(str, words), "-v", "1"], check=True)


@contextmanager
def serving(*words):
    """The address and the process of `plmdb serve` on a free port."""
    command = [sys.executable, "-m", "plmdb", "serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[-1] for line in server.stderr if line.startswith("Serving on")), server
        finally:
            server.terminate()
            sys.stderr.write(server.stderr.read())


def ask(address, fields=None, method=None, **headers):
    """The status and the body."""
    body = fields if fields is None or isinstance(fields, bytes) else json.dumps(fields).encode()
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"} | headers, method=method)
    try:
        answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read()


def write_pdb(path, sequence, points):
    """Of C-alphas alone."""
    names = (seq3(letter).upper().replace("XAA", "UNK") for letter in sequence)
    lines = (
        f"ATOM  {i:5d}  CA  {name} A{i:4d}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00           C\n"
        for i, (name, (x, y, z)) in enumerate(zip(names, points, strict=True), 1)
    )
    Path(path).write_text("".join(lines) + "TER\nEND\n")


def chromium(binary, driver):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    for flag in [*flags, "disable-component-update", "disable-sync", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Work:
    def __init__(self, folder, model=None, preset=None, query_model=None):
        self.folder, self.preset, self.query_model = Path(folder), preset, query_model
        self.model = model or PRESETS.get(preset, {}).get("model", DEFAULT_MODEL)
        self.folder.mkdir(parents=True, exist_ok=True)

    def fasta(self, name, proteins):
        return write_proteins(self.folder / f"{name}.fasta", proteins)

    def database(self, fasta, model):
        database = self.folder / f"{fasta.name}-{model}"
        plmdb.createdb(fasta, database)
        plmdb.embeddb(database, model=model)
        return database

    def search(self, name, query, target, **options):
        table = self.folder / f"{name}-{self.preset or self.model}.m8"
        chosen = {"model": self.model, "preset": self.preset, "query_model": self.query_model}
        plmdb.easy_search(query, target, table, self.folder / "tmp", **chosen | options)
        return table


def run(description, benchmarks):
    """Run the functions that the command line names; each yields rows of figures."""
    by_name = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", help="a folder for databases and tables")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(by_name)} [all]")
    for option in ("--model", "--preset", "--query-model"):
        parser.add_argument(option)
    given = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    for name in given.names or by_name:
        for row in by_name[name](Work(given.work, given.model, given.preset, given.query_model)):
            print(json.dumps({"benchmark": name} | row, default=float), flush=True)
