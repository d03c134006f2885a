"""What the benchmarks share: their inputs, and a work folder that keeps embeddings between runs."""

import argparse
import json
import logging
import os
import subprocess
from collections import Counter
from pathlib import Path

import plmdb
from plmdb.embedding.plan import Holdings, stored_embedding
from plmdb.options import DEFAULT_MODEL, EmbeddingOptions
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


def chromium(binary, driver):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    for flag in [*flags, "disable-component-update", "disable-sync", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Work:
    def __init__(self, folder, model, preset=None):
        self.folder, self.model, self.preset = Path(folder), model, preset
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
        plmdb.easy_search(
            query, target, table, self.folder / "tmp", **{"model": self.model, "preset": self.preset} | options
        )
        return table


def run(description, benchmarks):
    """Run the functions that the command line names; each yields rows of figures."""
    by_name = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", help="a folder for databases and tables")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(by_name)} [all]")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--preset")
    given = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    for name in given.names or by_name:
        for row in by_name[name](Work(given.work, given.model, given.preset)):
            print(json.dumps({"benchmark": name} | row, default=float), flush=True)
