import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import MODEL
from faults import forked, sign
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, save

from plmdb.searching import prefilter
from plmdb.storage import checked
from plmdb.storage.checked import CheckedArray, readable

ALL_COLUMNS = "query,target,theader,qaln,taln,tseq,ppos,cigar,tset,evalue,predtm"
# What reads each kind of layer.
READERS = {
    "T/sequences": [f"easy-search T T out --format-output {ALL_COLUMNS}", "createsubdb bare T sub", "dbinfo T"],
    f"T/embedding-{MODEL}": ["easy-search other.fasta T out --num-iterations 2 --probes 0", "dbinfo T"],
    f"T/embedding-{MODEL}-mean": [f"easy-search other.fasta T out --preset knn --model {MODEL} --probes 0"],
    f"T/index-{MODEL}": ["easy-search T T out", "dbinfo T"],
    f"T/index-{MODEL}-mean": [f"easy-search T T out --preset knn --model {MODEL}"],
    f"lent/embedding-{MODEL}": ["easy-search other.fasta lent out -e 10 --alt-ali 1", "concatdbs lent bare sub"],
    "T/attributes": ["easy-search T T out --format-output target,t:kind", "createsubdb bare T sub"],
    "T/domains": ["easy-search T T out --format-mode 3", "pfamannotate T --tsv out"],
    "shaped/coordinates": ["convertalis shaped shaped aln out --format-output qtmscore,lddt --threads 1"],
    "aln/result": [
        f"convertalis T T aln out --format-output {ALL_COLUMNS}",
        "swapresults T T aln sub",
        "align T T aln sub",
    ],
    "lazy/candidates-*": [f"easy-search other.fasta lazy out --align-model {MODEL}"],
}
ROUNDS = int(os.environ.get("PLMDB_FAULT_ROUNDS", 1))
STRANGE = [None, -1, 0, 7, 2**70, 1.5, "", "../../x", "|O", "<i8", "\ud800", [], [0], [3, 3, 3], [-1, -1], {}, [{}]]


@pytest.fixture(params=["small", "small_in_blocks"])
def original(request, monkeypatch):
    if request.param == "small_in_blocks":
        monkeypatch.setattr(checked, "BLOCK", 256)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return request.getfixturevalue(request.param)


def restore(original, layer):
    """The layer's manifest and folder, in a fresh copy of its database."""
    for name in {layer.split("/")[0], "T", "sub"}:
        shutil.rmtree(name, ignore_errors=True)
    for path in original.iterdir():
        if not Path(path.name).exists():
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.name)
    (manifest,) = Path().glob(f"{layer}.json")
    return manifest, manifest.with_name(json.loads(manifest.read_text())["folder"])


@pytest.mark.parametrize("layer", READERS)
def test_damage_to_any_file_gives_an_error_or_the_right_table(cli, original, layer):
    manifest, folder = restore(original, layer)
    command, rng = READERS[layer][0].split(), np.random.default_rng(1)
    cli(*command)
    expected = Path("out").read_bytes()
    assert expected
    for name in [manifest.name, *sorted(path.name for path in folder.iterdir())] * ROUNDS:
        for is_cut in (False, True):
            manifest, folder = restore(original, layer)
            content = bytearray((path := manifest if name == manifest.name else folder / name).read_bytes())
            place = rng.choice([i for i, byte in enumerate(content) if path != manifest or byte > 32])
            content[place] ^= 1 << rng.integers(8)
            path.write_bytes(content[:place] if is_cut else content)
            assert manifest.name in cli.error("checkdb", manifest.parent)
            Path("out").unlink(missing_ok=True)
            status = cli.run(*command)
            assert Path("out").read_bytes() == expected if status == 0 else (status, Path("out").exists()) == (1, False)


def forge_manifest(rng, manifest):
    holder, key = None, None
    while isinstance(value := manifest if holder is None else holder[key], dict | list) and value:
        holder, key = (
            value,
            list(value)[rng.integers(len(value))] if isinstance(value, dict) else rng.integers(len(value)),
        )
        if rng.random() < 0.15:
            break
    holder[key] = STRANGE[rng.integers(len(STRANGE))]


def forge_file(rng, path, entry):
    if path.name == "calibration":
        tensors = load(path.read_bytes())
        own = tensors[name := sorted(tensors)[rng.integers(len(tensors))]]
        tensors[name] = np.array(
            [-own, own * 0, own * 99, own.ravel()[:-1], own[..., None]][rng.integers(5)], order="C"
        )
        entry["shape"] = [path.write_bytes(save(tensors))]
    elif rng.random() < 0.2:  # fewer rows
        os.truncate(path, path.stat().st_size // entry["shape"][0] * (rows := int(rng.integers(entry["shape"][0]))))
        entry["shape"][0] = rows
    else:
        content = np.fromfile(path, np.uint8)
        # Headers and tables of contents are where a parser is most easily misled.
        pool = np.flatnonzero(content) if rng.random() < 0.5 else np.arange(len(content))
        places = rng.choice(pool[: rng.choice([40, 400, len(pool)])] if len(pool) else [0], rng.choice([1, 4, 30]))
        content[(places + rng.integers(2)) % len(content)] = rng.choice([0, 1, 127, 128, 255], len(places))
        content.tofile(path)


@pytest.mark.parametrize("layer", READERS)
def test_a_forged_layer_crashes_nothing(cli, original, layer):
    _, folder = restore(original, layer)
    for command in READERS[layer]:
        cli(*command.split())
    rng = np.random.default_rng(2)
    names = [path.name for path in sorted(folder.iterdir()) if path.suffix != ".blocks"]
    for name in (names + [None] * 4) * ROUNDS:
        path, folder = restore(original, layer)
        manifest = json.loads(path.read_text())
        if name:
            forge_file(rng, folder / name, manifest["files"][name])
        else:
            forge_manifest(rng, manifest)
        sign(path, manifest, folder)
        for command in READERS[layer]:
            assert forked(command) in (0, 1), (command, name or manifest)


def test_a_search_reads_only_its_candidates_codes(cli, small_in_blocks, monkeypatch):
    monkeypatch.setattr(checked, "BLOCK", 256)
    monkeypatch.setattr(prefilter, "SHORTLIST", 1)  # the usual one is longer than this database
    _, folder = restore(small_in_blocks, f"T/embedding-{MODEL}")
    expected = cli(*(command := ["easy-search", "other.fasta", "T", "-", "--max-seqs", 1]))
    with (folder / "codes").open("r+b") as codes:
        codes.seek(-1, os.SEEK_END)
        codes.write(b"\x7f")
    assert cli(*command) == expected
    assert "codes is damaged" in cli.error(*command, "--candidates", "all", "-e", 100)


@given(
    shape=st.tuples(st.integers(1, 50), st.integers(1, 9)),
    picks=st.lists(st.integers(-50, 49), min_size=2, max_size=5),
    how=st.sampled_from(["row", "slice", "rows", "cells", "kernel", "all"]),
)
def test_whatever_is_read_has_been_checked(shape, picks, how):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checked, "BLOCK", 32)
        places, seen = np.arange(np.prod(shape)).reshape(shape), set()
        array, rows = CheckedArray(places, seen.add), np.fmod(picks, shape[0])
        low, high = np.sort(rows[:2] % shape[0])
        read = {
            "row": lambda: array[rows[0]],
            "slice": lambda: array[rows[0] : rows[1]],
            "rows": lambda: array[rows],
            "cells": lambda: array[rows, None],
            "kernel": lambda: readable(np.array([low]), np.array([high]), array)[0][low:high],
            "all": lambda: np.asarray(array),
        }[how]()
        assert set(read.ravel() * 8 // 32) <= seen
        assert len(seen) <= len(set(read.ravel() * 8 // 32)) + 1
