"""Near copies are clustered by their letters, and embedded once."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLES, MODEL, as_if_large, program
from hypothesis import given, settings
from hypothesis import strategies as st

import plmdb
from benchmarks.common import embedding_of, read_proteins, write_proteins
from plmdb.clustering.families import around_hubs
from plmdb.embedding.proteins import Embedder
from plmdb.kernels.loans import project_paths
from plmdb.scoring.hits import Hits
from plmdb.training.decoys import AMINO_ACIDS, mutated

QUERY = "query.fasta"


def _random(rng, length):
    return bytes(rng.choice(list(AMINO_ACIDS), length).tolist())


def _unrelated(data):
    return [
        sequence[:300] for sequence in read_proteins(data / "pfam/multidomain.fasta").values() if len(sequence) > 300
    ][::300][:3]


@pytest.fixture(scope="module")
def proteins(data):
    """Real proteins, each with a copy, a variant with gaps and a fragment; one also with another's piece at its end."""
    rng, real = np.random.default_rng(0), _unrelated(data)
    found = {}
    for i, sequence in enumerate(real):
        found |= {f"p{i}": sequence, f"p{i}-copy": sequence, f"p{i}-fragment": sequence[20:120]}
        found[f"p{i}-variant"] = mutated(rng, sequence[:50] + sequence[58:90] + b"GSG" + sequence[90:], 0.25)
    longest = max(real, key=len)
    found["tailed"] = longest[60:] + _random(rng, 45)
    return found


@pytest.fixture(scope="module")
def _both_ways(data, proteins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("redundant")
    write_proteins(folder / "in.fasta", proteins)
    rng = np.random.default_rng(3)
    write_proteins(folder / QUERY, {f"q{i}": mutated(rng, own, 0.2) for i, own in enumerate(_unrelated(data))})
    for name, representatives in (("full", False), ("T", True)):
        plmdb.createdb(folder / "in.fasta", folder / name)
        plmdb.embeddb(folder / name, model=MODEL, representatives=representatives)
    return folder


@pytest.fixture
def redundant(_both_ways, tmp_path):
    """`in.fasta`, as `full` with every protein embedded, and as `T` with representatives."""
    shutil.copytree(_both_ways, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def embedded(monkeypatch):
    """The sequences that a model is run on."""
    seen, arrays = [], Embedder._arrays
    monkeypatch.setattr(Embedder, "_arrays", lambda self, one, states: seen.append(one) or arrays(self, one, states))
    return seen


def _clusters(prefix):
    return {member: leader for leader, member in map(str.split, Path(f"{prefix}_cluster.tsv").read_text().splitlines())}


def _files(database):
    return json.loads(Path(database, f"embedding-{MODEL}.json").read_text())["files"]


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([0, 0.1, 0.3]))
def test_planted_families_are_found_and_kept_apart(seed, families, rate):
    rng, planted = np.random.default_rng(seed), {}
    for family in range(families):
        ancestor = _random(rng, rng.integers(150, 400))
        planted |= {f"{family}-{i}": mutated(rng, ancestor[i:], rate * (i > 0)) for i in range(rng.integers(1, 6))}
    names = rng.permutation(list(planted))
    plmdb.easy_linclust(write_proteins("in.fasta", {name: planted[name] for name in names}), "out", threads=1)
    assert _clusters("out") == {name: name.split("-")[0] + "-0" for name in planted}


def test_identity_and_coverage_decide_who_joins(cli, proteins):
    write_proteins("in.fasta", proteins | {"peptide": b"MK", "unknown": b"X" * 90})
    cli("easy-linclust", "in.fasta", "loose", "tmp")
    cli("easy-linclust", "in.fasta", "close", "--min-seq-id", 0.9)
    cli("easy-linclust", "in.fasta", "whole", "--cov-mode", 0)
    joined = {
        prefix: [kind for kind in ("copy", "fragment", "variant") if _clusters(prefix)[f"p0-{kind}"] == "p0"]
        for prefix in ("loose", "close", "whole")
    }
    assert joined == {
        "loose": ["copy", "fragment", "variant"],
        "close": ["copy", "fragment"],
        "whole": ["copy", "variant"],
    }
    assert _clusters("loose").keys() == {*proteins, "peptide", "unknown"}
    assert read_proteins("loose_rep_seq.fasta").keys() == set(_clusters("loose").values())


def test_clusters_depend_on_neither_threads_nor_where_arrays_lie(cli, monkeypatch):
    fasta = EXAMPLES / "target.fasta"
    cli("easy-linclust", fasta, "one", "--threads", 1)
    as_if_large(monkeypatch)
    cli("easy-linclust", fasta, "three", "--threads", 3)
    assert Path("one_all_seqs.fasta").read_bytes() == Path("three_all_seqs.fasta").read_bytes()
    assert len(set(_clusters("one").values())) < len(_clusters("one"))


def test_mmseqs_takes_our_clustering_and_writes_the_same_files(cli, redundant):
    def mmseqs(*words):
        subprocess.run([program("mmseqs"), *words, "-v", "1"], check=True)

    cli("linclust", "T", "clu")
    cli("easy-linclust", "T", "ours")
    cli("convert2mmseqs", "T", "mT")
    cli("convert2mmseqs", "T", "T", "clu", "mclu")
    mmseqs("createtsv", "mT", "mT", "mclu", "theirs.tsv", "--threads", "1")
    mmseqs("createseqfiledb", "mT", "mclu", "seqs", "--threads", "1")
    mmseqs("result2flat", "mT", "mT", "seqs", "theirs.fasta")
    assert Path("theirs.tsv").read_text() == Path("ours_cluster.tsv").read_text()
    assert Path("theirs.fasta").read_text() == Path("ours_all_seqs.fasta").read_text()
    assert cli("createtsv", "T", "T", "clu", "-") == [
        line.split() for line in Path("theirs.tsv").read_text().splitlines()
    ]


def test_only_representatives_and_what_they_lack_are_embedded(cli, redundant, proteins, embedded):
    cli("createdb", "in.fasta", "new")
    cli("embeddb", "new", "--model", MODEL, "--representatives", 1)
    stretch, *whole = sorted(embedded, key=len)
    assert sorted(whole) == sorted(proteins[f"p{i}"] for i in range(3))
    assert proteins["tailed"].endswith(stretch)
    assert 40 <= len(stretch) <= 55
    assert not list(Path("new").glob("segments*"))
    cli("checkdb", "new")
    assert [f"embedding-{MODEL}", "representatives", "3"] in cli("dbinfo", "new")


def test_a_member_borrows_the_codes_of_the_residues_that_it_aligns_with(redundant, proteins):
    segments, names = embedding_of("T").segments, list(proteins)

    def codes(name):
        return segments.borrowed_codes(np.array([names.index(name)]), np.array([len(proteins[name])]))

    assert np.array_equal(codes("p0"), embedding_of("full").protein(0)["codes"])
    assert np.array_equal(codes("p0-copy"), codes("p0"))
    assert np.array_equal(codes("p0-fragment"), codes("p0")[20:120])
    assert np.array_equal(codes("p0-variant")[100:120], codes("p0")[105:125])
    assert (~codes("p0-variant")[75:95].any(axis=1)).sum() == 3
    assert codes("tailed")[-40:].any(axis=1).all()


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 6)), max_size=12),
    st.lists(st.tuples(*[st.integers(0, 5)] * 3), min_size=1, max_size=8),
)
def test_a_projected_path_has_the_pairs_that_were_lent(runs, skips):
    def pairs(i, j, steps):
        for step in steps.tolist():
            for _ in range(step >> 2):
                yield from [(i, j)] * (step & 3 == 0)
                i, j = i + (step & 3 != 2), j + (step & 3 != 1)

    steps, loans, own, lent = np.array([count << 2 | kind for kind, count in runs], np.uint32), [], 0, 0
    for own_gap, lent_gap, size in skips:
        loans.append([own + own_gap, size + 1, lent + lent_gap])
        own, lent = own + own_gap + size + 1, lent + lent_gap + size + 1
    place = {origin + k: start + k for start, size, origin in loans for k in range(size)}
    row, out, share = np.zeros((1, 6), np.int64), np.zeros(3 * (len(steps) + len(loans)), np.uint32), np.zeros(1)
    project_paths(
        np.array([[0, 2, 0, 3, 0, len(steps)]]), steps, np.array(loans), np.array([len(loans)]), row, out, share
    )
    expected = [(i, place[j]) for i, j in pairs(2, 3, steps) if j in place]
    assert list(pairs(row[0, 1], row[0, 3], out[: row[0, 5]])) == expected
    assert share[0] == len(expected) / max(len(list(pairs(2, 3, steps))), 1)


@pytest.mark.parametrize("options", [[], ["--num-iterations", 2], ["--alt-ali", 1], ["--scoring", "blosum62"]])
def test_members_are_reported_as_if_they_were_embedded(cli, redundant, options):
    full, borrowed = (
        {tuple(row[:2]): row for row in cli("easy-search", QUERY, db, "-", "-e", 1e-6, *options)}
        for db in ("full", "T")
    )
    assert full.keys() == borrowed.keys()
    assert {target for _, target in full} >= {"p0-variant", "p1-fragment", "tailed"}
    for pair, row in full.items():
        assert np.allclose(np.array(row[2:10], float), np.array(borrowed[pair][2:10], float), atol=4), pair
        assert float(borrowed[pair][11]) == pytest.approx(float(row[11]), rel=0.05)


def test_max_seqs_counts_clusters_and_the_index_changes_nothing(cli, redundant, proteins):
    write_proteins("one.fasta", {"query": proteins["p1-fragment"]})
    rows = cli("easy-search", "one.fasta", "T", "-", "--max-seqs", 1)
    assert rows[0][1] == "p1-fragment"
    assert {row[1] for row in rows} >= {"p1", "p1-copy", "p1-variant"}
    before = cli("easy-search", QUERY, "T", "-")
    cli("createindex", "T")
    assert cli("easy-search", QUERY, "T", "-") == before
    assert plmdb.Searcher("T").search(QUERY)["target"].tolist() == [row[1] for row in before]


def test_shards_and_large_files_give_the_same_layer(cli, redundant, monkeypatch):
    cli("createdb", "in.fasta", "new")
    for shard in ("2/3", "3/3", "1/3"):
        cli("embeddb", "new", "--model", MODEL, "--representatives", 1, "--shard", shard)
    assert _files("new") == _files("T")
    as_if_large(monkeypatch)
    cli("createdb", "in.fasta", "large")
    cli("embeddb", "large", "--model", MODEL, "--representatives", 1)
    assert _files("large").items() >= _files("T").items()
    assert cli("easy-search", QUERY, "large", "-") == cli("easy-search", QUERY, "T", "-")


def test_added_proteins_join_those_that_are_embedded(cli, redundant, proteins, embedded):
    new = _random(np.random.default_rng(1), 80)
    write_proteins("more.fasta", {"longer": b"MGS" + proteins["p2"], "new": new})
    cli("createdb", "more.fasta", "T", "--append")
    cli("embeddb", "T", "--model", MODEL)
    assert embedded == [new]
    assert "longer" in {row[1] for row in cli("easy-search", QUERY, "T", "-")}


def test_it_is_the_default_where_it_saves_enough(cli, redundant, monkeypatch):
    for name, worth in (("little", 1e12), ("much", 1e9)):
        monkeypatch.setattr("plmdb.embedding.representatives.WORTH_SAVING", worth)
        cli("createdb", "in.fasta", name)
        cli("embeddb", name, "--model", MODEL)
    assert (_files("little"), _files("much")) == (_files("full"), _files("T"))


def test_what_needs_every_protein_gets_it(cli, redundant, proteins, embedded):
    with pytest.raises(plmdb.PlmdbError, match="--representatives 0"):
        plmdb.Database("T").vectors()
    assert "codes" in cli.error("embeddb", "full", "--representation", "mean", "--representatives", 1, status=2)
    assert cli("easy-search", "T", "full", "-") == cli("easy-search", "full", "full", "-")  # a query never borrows
    assert _files("T") == _files("full")
    assert not embedded


def test_a_subset_keeps_its_representatives(cli, redundant, proteins, embedded):
    Path("ids.txt").write_text("p0\np0-variant\np1-fragment\n")
    cli("createsubdb", "ids.txt", "T", "subset", "--id-mode", 1)
    assert embedded == [proteins["p1-fragment"]]
    assert embedding_of("subset").segments.representatives == 2


@pytest.mark.parametrize("kind", ["table", "result", "mmseqs"])
def test_a_given_clustering_is_used_as_far_as_it_is_close(cli, redundant, proteins, kind):
    if kind == "mmseqs":
        for words in (
            ["createdb", "in.fasta", "mT"],
            ["linclust", "mT", "clu", "tmp", "--min-seq-id", "0.99", "-c", "0.95"],
        ):
            subprocess.run([program("mmseqs"), *words, "-v", "1"], check=True)
    cli("createdb", "mT" if kind == "mmseqs" else "in.fasta", "new")
    if kind == "table":
        Path("clu").write_bytes(b"\xef\xbb\xbfp0\tp0\r\np0\tp0-variant\r\n\r\np0\tp1-fragment\r\n")
    elif kind == "result":
        cli("linclust", "new", "clu", "--min-seq-id", 0.9)
    cli("embeddb", "new", "--model", MODEL, "--clusters", "clu")
    distinct = len(set(proteins.values()))
    assert embedding_of("new").segments.representatives == distinct - {"table": 1, "result": 4, "mmseqs": 0}[kind]
    Path("other").write_text("representative\tmember\n")
    assert "title line" in cli.error("embeddb", "new", "--model", MODEL, "--clusters", "other")


@pytest.mark.parametrize("preset", [[], ["--preset", "fast"]])
def test_a_shared_domain_joins_no_families(cli, data, preset):
    rng, (first, second, *_) = (np.random.default_rng(2), _unrelated(data))
    parts = {"first": first, "second": second, "fusion": first + second}
    write_proteins("in.fasta", parts | {f"{name}-variant": mutated(rng, own, 0.3) for name, own in parts.items()})
    cli("easy-cluster", "in.fasta", "out", "--model", MODEL, *preset)
    clusters = _clusters("out")
    assert len(set(clusters.values())) == 3
    assert all(clusters[name] == clusters[f"{name}-variant"] for name in parts)


def test_cluster_joins_what_linclust_cannot_and_embeds_nothing_twice(cli, databases, embedded):
    cli("linclust", "T", "near", "--cov-mode", 0)
    cli("cluster", "T", "families")
    near, families = ({row[0] for row in cli("createtsv", "T", "T", name, "-")} for name in ("near", "families"))
    assert families < near
    assert not embedded


@given(st.lists(st.lists(st.integers(0, 11), unique=True), min_size=12, max_size=12))
def test_every_member_is_a_hit_of_its_representative(graph):
    columns = [{"target": np.array(hits, int), "bits": np.arange(len(hits))} for hits in graph]
    found = around_hubs(12, [Hits.join(0, columns)])
    assert all(found[leader] == leader and (row == leader or row in graph[leader]) for row, leader in enumerate(found))
