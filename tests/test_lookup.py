import itertools
import tempfile
from pathlib import Path

import lmdb
import numpy as np
from conftest import MODEL
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.derived import derive
from plmdb.db.lookup import Lookup
from plmdb.db.sequences import Sequences
from plmdb.storage import checked
from plmdb.storage.checked import CheckedArray
from plmdb.storage.layer import Layer


@given(st.integers(0, 2**32), st.integers(1, 3000), st.sampled_from([0, 1]))
def test_the_tree_reads_as_the_library_reads_it(seed, count, version):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 4, 300, 9000], count, p=[0.1, 0.8, 0.09, 0.01])
    entries = {rng.bytes(rng.integers(1, 270)): rng.bytes(size) for size in sizes}
    with tempfile.TemporaryDirectory() as folder:
        with lmdb.open(f"{folder}/file", subdir=False, sync=False, map_size=2**26, lib_version=version) as environment:
            for part in np.array_split(np.arange(len(entries)), rng.integers(1, 4)):
                with environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(itertools.islice(entries.items(), part[-1] + 1 if len(part) else 0))
        lookup = Lookup(Layer.in_memory({"lookup.lmdb": np.fromfile(f"{folder}/file", np.uint8)}))
    for key in [*list(entries)[:100], b"\0", b"\xff" * 9, *(key + b"x" for key in list(entries)[:20])]:
        assert lookup._get(key) == entries.get(key)


def test_one_query_reads_little_of_the_digests_and_headers(cli, databases, monkeypatch):
    monkeypatch.setattr(checked, "BLOCK", 256)
    monkeypatch.setattr("plmdb.storage.draft.CHECKED_WHOLE", 0)
    derive(["T"], "many", 20_000, MODEL, with_codes=True)
    opened, start = [], CheckedArray.__init__
    monkeypatch.setattr(CheckedArray, "__init__", lambda array, *given: start(array, *given) or opened.append(array))
    Path("new.fasta").write_bytes(b">new\n" + Sequences.open("T")[0][2:])
    assert cli("easy-search", "new.fasta", "many", "-", "--max-seqs", 2, "-e", 1e9, "--format-output", "theader")
    names = "digests", "digest_order", "lookup.lmdb"
    sizes = {path.stat().st_size for name in names for path in Path("many").glob(f"*/{name}")}
    shares = [array._is_checked.mean() for array in opened if array.nbytes in sizes]
    assert 0 < max(shares) < 0.1
