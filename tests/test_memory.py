import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from conftest import MODEL, as_if_large
from faults import contents
from hypothesis import given
from hypothesis import strategies as st

from plmdb import UsageError
from plmdb.memory import parse_size, threads_within
from plmdb.readers.mmseqs import PREFILTER
from plmdb.storage import scratch
from plmdb.writers.mmseqs import write_mmseqs


def test_sizes_read_as_mmseqs_reads_them():
    assert [parse_size(text) for text in ("800M", "800", "0.78125g", "800MB", "819200K")] == [800 << 20] * 5
    with pytest.raises(UsageError, match="such as 800M"):
        parse_size("lots")


def test_the_limit_bounds_the_threads_and_refuses_what_cannot_fit(cli, databases):
    assert [threads_within(limit, 64) for limit in ("0", "300M", "1G", "1T")] == [64, 1, 9, 64]
    assert "needs at least 256M" in cli.error("search", "Q", "T", "aln", "--split-memory-limit", "10M", status=2)
    assert cli("easy-search", "Q", "T", "-", "--split-memory-limit", "256M") == cli("easy-search", "Q", "T", "-")


def test_the_limit_counts_the_alignment_of_the_longest_proteins(cli):
    Path("in.fasta").write_text(">long\n" + "MKVLE" * 20_000)
    cli("createdb", "in.fasta", "T")
    cli("convert2mmseqs", "T", "theirs")
    cli("createdb", "theirs", "keyed")
    write_mmseqs("pairs", PREFILTER, [(0, b"0\t99\t0\n")])
    command = "align keyed keyed pairs aln --scoring blosum62 --split-memory-limit 400M"
    assert "needs at least 534M" in cli.error(*command.split(), status=2)


def test_working_on_disk_and_in_pieces_changes_no_file(cli, small, monkeypatch):
    commands = [
        f"createdb {small}/in.fasta T",
        f"embeddb T --model {MODEL}",
        f"pfamannotate T --from {small}/domains.tsv",
        "createindex T",
        "search T T aln -e 100 --alt-ali 2",
        "swapresults T T aln swapped",
        f"createsubdb {small}/rows.txt T subset",
        "convertalis T T swapped hits.m8 --format-output query,target,theader,qaln,taln,evalue",
    ]
    found = []
    for folder in ("usual", "large"):
        Path(folder).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            if folder == "large":
                as_if_large(patch)
            for command in commands:
                cli(*command.split())
        found.append(contents(folder))
    for name, own in found[0].items():
        assert found[1][name] == own if name == "hits.m8" else found[1][name].items() > own.items()


@given(st.lists(st.lists(st.tuples(st.sampled_from([0, 1, 255, 256, 2**40]), st.binary(max_size=3)))))
def test_records_sort_as_tuples_do(parts):
    columns = ([np.array([a for a, _ in part], np.int64), np.array([b for _, b in part], "S3")] for part in parts)
    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch)
        found = [
            row for part in scratch.sorted_records(columns, ["i8", "S3"], Path()) for row in zip(*part, strict=True)
        ]
    assert found == sorted((a, b.rstrip(b"\0")) for part in parts for a, b in part)


def test_memory_does_not_grow_with_the_database(cli, monkeypatch):
    for name, value in {
        "storage.scratch.IN_MEMORY": 2**14,
        "batching.ROWS_AT_ONCE": 256,
        "readers.fasta._CHUNK": 2**12,
    }.items():
        monkeypatch.setattr(f"plmdb.{name}", value)
    monkeypatch.setattr("plmdb.commands.pfamannotate._DOMAINS_PER_BATCH", 256)
    monkeypatch.setattr("plmdb.storage.draft.CHECKED_WHOLE", 0)
    monkeypatch.setattr("plmdb.storage.checked.BLOCK", 1024)
    peaks = []
    for count in (10, 10_000, 30_000):
        Path("in.fasta").write_text("".join(f">p{i}\nMKVLE\n" for i in range(count)))
        Path("domains").write_text("".join(f"p{i}\tPF00001\t1\t4\n" for i in range(count)))
        tracemalloc.start()
        cli("createdb", "in.fasta", count)
        cli("pfamannotate", count, "--from", "domains")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * 20_000  # not even one number for each protein
