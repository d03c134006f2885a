from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLES, MODEL
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.common import read_proteins, write_proteins
from benchmarks.derived import derive
from plmdb.db.embeddings import Embedding
from plmdb.db.index import Index
from plmdb.scoring import words
from plmdb.scoring.seeds import letter_groups

KNN = ["--preset", "knn", "--model", MODEL]


def candidates(cli, target, *options):
    """Each query's best 60, with their scores. Shared words may fill the other two thirds."""
    cli("prefilter", "Q", target, "pref", "--max-seqs", 180, *options)
    cli("filterdb", "pref", "best", "--extract-lines", 60)
    return {tuple(row) for row in cli("convertalis", "Q", target, "best", "-")}


def test_the_index_finds_the_exact_neighbours_with_their_exact_scores(cli, databases, monkeypatch):
    monkeypatch.setattr("plmdb.searching.prefilter.close_seed_score", lambda *_: np.inf)  # all compete as neighbours
    derive(["T"], "many", 45_000, MODEL)
    exact = candidates(cli, "many")
    cli("createindex", "many")
    assert candidates(cli, "many", "--probes", 0) == exact
    index = Index.find(Embedding.all_of("many")[0])
    assert index.structure.usual_probes() < len(index.layer["radii"]) / 2  # so the default leaves lists out
    usual, narrow = candidates(cli, "many"), candidates(cli, "many", "--probes", 1)
    assert len(narrow & exact) < len(usual & exact) > 0.95 * len(exact)
    assert candidates(cli, "many", "--probes", 1, "--threads", 1) == narrow


def test_the_graph_finds_the_nearest_means(cli):
    rng, proteins = np.random.default_rng(0), list(read_proteins(EXAMPLES / "target.fasta").values())
    pieces = {
        f"p{i}": proteins[i % len(proteins)][(at := rng.integers(50)) : at + rng.integers(8, 20)] for i in range(900)
    }
    cli("createdb", write_proteins("pieces.fasta", pieces), "T")
    cli("createdb", write_proteins("query.fasta", {f"q{i}": own[3:20] for i, own in enumerate(proteins[:9])}), "Q")
    cli("embeddb", "T", *KNN)
    exact = {row[:2] for row in candidates(cli, "T", *KNN)}
    cli("createindex", "T", *KNN)
    usual, narrow = ({row[:2] for row in candidates(cli, "T", *KNN, *more)} for more in ([], ["--probes", 1]))
    assert len(narrow & exact) < len(usual & exact) > 0.95 * len(exact)


@pytest.mark.parametrize("options", [[], ["--num-iterations", 3], KNN])
def test_a_small_target_gives_the_same_table_with_an_index(cli, databases, options):
    expected = cli("easy-search", "Q", "T", "-", *options)
    cli("createindex", "T", *options * (options == KNN))
    assert [row[:10] for row in cli("easy-search", "Q", "T", "-", *options)] == [row[:10] for row in expected]


def test_a_stale_index_is_not_used(cli, databases):
    cli("createindex", "T")
    cli("createdb", EXAMPLES / "query.fasta", EXAMPLES / "target.fasta", "T")
    assert "earlier sequences" in cli.error("createindex", "T")
    cli("embeddb", "T", "--model", MODEL)
    assert [f"index-{MODEL}", "up to date", "no"] in cli("dbinfo", "T")
    table = cli("easy-search", "Q", "T", "-")
    assert "its index is out of date" in cli.err
    assert table == cli("easy-search", "Q", "T", "-", "--probes", 0)
    cli("createindex", "T")
    assert [f"index-{MODEL}", "up to date", "yes"] in cli("dbinfo", "T")
    stamp = Path(f"T/index-{MODEL}.json").stat().st_mtime_ns
    cli("createindex", "T")
    assert Path(f"T/index-{MODEL}.json").stat().st_mtime_ns == stamp


@given(st.lists(st.text("ILKRX", min_size=1, max_size=40), min_size=1), st.text("ILKRX", max_size=30))
def test_the_word_index_gives_the_targets_that_share_a_sampled_word(targets, query):
    def letters(text):
        return np.frombuffer(text.encode(), np.uint8)

    def own_words(text, stride):
        found = (text[at : at + words.WORD] for at in range(0, len(text) - words.WORD + 1, stride))
        return {tuple(letter_groups()[letters(word)]) for word in found if "X" not in word}

    keys = np.sort(words.word_keys(letters("".join(targets)), np.array(list(map(len, targets))), 5))
    expected = [row for row, own in enumerate(targets, 5) if own_words(own, words.STRIDE) & own_words(query, 1)]
    assert words.sharing_words(keys, letters(query), 1000).tolist() == expected
