"""--scoring tmalign beside Debian's TMalign, on structures of the test folds."""

import re
import subprocess
import time

import numpy as np
import pandas as pd

import plmdb
from benchmarks.common import on_threads, run, write_pdb
from benchmarks.measures import DATA


def write_test_structures(folder, data=DATA, count=None):
    folder.mkdir(exist_ok=True)
    for row in pd.read_csv(data / "scope/calpha_test.tsv.gz", sep="\t")[:count].itertuples():
        write_pdb(folder / f"{row.id}.pdb", row.seq.upper(), np.array(row.xyz.split(","), float).reshape(-1, 3))
    return folder


def by_tmalign(folder, query, target):
    """The TM-scores by the query's and by the target's length, and the RMSD."""
    words = ["TMalign", folder / f"{query}.pdb", folder / f"{target}.pdb"]
    text = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    return [
        *map(float, re.findall(r"^TM-score= ([\d.]+)", text, re.MULTILINE)),
        float(re.search(r"RMSD= *([\d.]+)", text)[1]),
    ]


def tmalign(work):
    """Each of 100 domains with the two nearest others, by the vectors of the 8M model."""
    folder = write_test_structures(work.folder / "test-structures", count=100)
    database, nearest, aligned, table = (work.folder / name for name in ("chains", "nearest", "realigned", "tm.tsv"))
    plmdb.createdb(folder, database)
    plmdb.embeddb(database, model="esm2-8m")
    plmdb.prefilter(database, database, nearest, model="esm2-8m", max_seqs=3)
    if aligned.exists():
        plmdb.rmdb(aligned)
    started = time.perf_counter()
    plmdb.align(database, database, nearest, aligned, scoring="tmalign")
    seconds, columns = time.perf_counter() - started, ["query", "target", "qtmscore", "ttmscore", "rmsd"]
    plmdb.convertalis(database, database, aligned, table, format_output=",".join(columns))
    hits, started = pd.read_csv(table, sep="\t", names=columns), time.perf_counter()
    theirs = on_threads(lambda pair: by_tmalign(folder, *pair), hits[columns[:2]].to_numpy())
    yield {"pairs": len(hits), "seconds": round(seconds, 1), "TMalign_seconds": round(time.perf_counter() - started, 1)}
    errors = (hits[columns[2:]] - np.array(theirs)).abs()[hits["query"] != hits.target]
    yield {"other_pairs": len(errors), "within_0.01": (errors[columns[2:4]].max(axis=1) <= 0.01).sum()}
    yield {"largest_difference": errors.max().round(4).to_dict()}


if __name__ == "__main__":
    run(__doc__, [tmalign])
