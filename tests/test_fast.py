"""--preset fast: the kernels against plain references, and the search from end to end."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLES, MODEL, ROOT, as_if_large
from hypothesis import given, settings
from hypothesis import strategies as st

import plmdb
from benchmarks.common import read_proteins, write_proteins
from benchmarks.measures import measure
from plmdb.db.sequences import offsets_of
from plmdb.encoders.esm import layer_norm
from plmdb.encoders.networks import load_network
from plmdb.encoders.registry import find_model, identified
from plmdb.kernels.forward import EXTEND_QUERY, EXTEND_TARGET, GAP_COLUMNS, OPEN_QUERY, OPEN_TARGET
from plmdb.models import records
from plmdb.models.profiles import ProfileModel, profile_evidence
from plmdb.scoring.alignment import Proteins, Residues
from plmdb.scoring.gapless import GAPLESS_NAT, GaplessScanner
from plmdb.scoring.letters import LetterProfile
from plmdb.scoring.predicted import NAT, PredictedProfile, log_sums
from plmdb.training.alignment_sums import add_gradient
from plmdb.training.decoys import mutated, shuffled
from plmdb.training.proteins import read_labelled

FAST = ["--preset", "fast", "--model", MODEL]
QUERY, TARGET = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"
SEEDS = st.integers(0, 2**32)


def _profile(rng, length):
    scores = rng.integers(-40, 24, (length, 32), dtype=np.int32) // 2 * 2
    scores[:, GAP_COLUMNS] = rng.integers(-70, -2, (length, 4))
    scores[:, 0] = -(2**29)
    return PredictedProfile(scores)


def _targets(rng, lengths):
    parts = [rng.integers(ord("A"), ord("Z") + 1, length, np.uint8) for length in lengths]
    return parts, Proteins(Residues.plain(np.concatenate(parts)), offsets_of(parts)[:-1], np.array(lengths))


def _summed(odds, letters):
    pairs, along_target, along_query = np.zeros((3, len(odds) + 2, len(letters) + 2))
    for i, row in enumerate(odds.astype(float), 1):
        for j, letter in enumerate(letters, 1):
            pairs[i, j] = row[letter & 31] * (1 + sum(one[i - 1, j - 1] for one in (pairs, along_target, along_query)))
            along_target[i, j + 1] = pairs[i, j] * row[OPEN_TARGET] + along_target[i, j] * row[EXTEND_TARGET]
            along_query[i + 1, j] = pairs[i, j] * row[OPEN_QUERY] + along_query[i, j] * row[EXTEND_QUERY]
    return np.log(pairs.sum())


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 25), st.lists(st.integers(1, 25), min_size=1, max_size=40))
@pytest.mark.kernel
def test_the_sum_over_paths_is_the_plain_recursions(seed, length, lengths):
    rng = np.random.default_rng(seed)
    odds, (parts, targets) = _profile(rng, length).odds, _targets(rng, lengths)
    assert log_sums(odds, targets) == pytest.approx([_summed(odds, part) for part in parts], abs=1e-4)


@pytest.mark.kernel
def test_a_long_perfect_match_saturates_without_overflow():
    scores = np.full((3000, 32), 3 * NAT, np.int32)
    scores[:, GAP_COLUMNS] = -1
    assert 60 < log_sums(PredictedProfile(scores).odds, _targets(np.random.default_rng(0), [3000])[1])[0] < 88


@settings(max_examples=20)
@given(SEEDS)
def test_the_gradient_is_that_of_the_sum(seed):
    rng = np.random.default_rng(seed)
    odds, ((letters,), _) = _profile(rng, 12).odds, _targets(rng, [15])
    gradient, step = np.zeros(odds.shape), rng.normal(0, 1e-5, odds.shape)
    add_gradient(odds, letters, 1.0, gradient)
    assert (gradient * step).sum() == pytest.approx(
        _summed(odds * np.exp(step), letters) - _summed(odds, letters), abs=1e-8
    )


def _best_gapless(profile, letters):
    """Of the matches that end at every other position."""
    running, best = np.zeros(len(profile.scores)), 0
    for letter in letters:
        running = (np.r_[0, running[:-1]] + profile.scores[:, letter & 31] * GAPLESS_NAT / NAT).clip(0, 255)
        best = max(best, running[1::2].max(initial=0))
    return best


@settings(max_examples=40)
@given(
    SEEDS, st.lists(st.integers(1, 510), min_size=1, max_size=9), st.lists(st.integers(1, 90), min_size=1, max_size=4)
)
@pytest.mark.kernel
def test_profiles_that_share_tiles_get_their_own_gapless_scores(seed, profile_lengths, lengths):
    rng = np.random.default_rng(seed)
    profiles, (parts, targets) = [_profile(rng, length) for length in profile_lengths], _targets(rng, lengths)
    found = GaplessScanner(profiles).scores(targets.residues.letters, offsets_of(parts))
    assert found.tolist() == [[_best_gapless(profile, part) for part in parts] for profile in profiles]


@settings(max_examples=40)
@given(SEEDS, st.integers(511, 2000), st.floats(0, 1))
@pytest.mark.kernel
def test_a_match_is_found_wherever_a_long_profile_is_cut(seed, length, place):
    rng, scores = np.random.default_rng(seed), np.full((length, 32), -NAT, np.int32)
    ((letters,), _), start = _targets(rng, [40]), int(place * (length - 40))
    scores[np.arange(40) + start, letters & 31] = NAT // 2
    assert GaplessScanner([PredictedProfile(scores)]).scores(letters, np.array([0, 40]))[0, 0] >= 39 * GAPLESS_NAT // 2


def test_the_steps_and_the_searcher_give_one_table_and_embed_no_target(cli, monkeypatch):
    rows = cli("easy-search", QUERY, TARGET, "-", *FAST, "--threads", 3)
    assert {row[0] for row in rows} == read_proteins(QUERY).keys()
    cli("createdb", QUERY, "Q")
    cli("createdb", TARGET, "T")
    cli("embeddb", "T", *FAST)
    cli("prefilter", "Q", "T", "pref", *FAST, "--threads", 1)
    cli("align", "Q", "T", "pref", "aln", *FAST)
    assert "Embedding" not in cli.err
    assert cli("convertalis", "Q", "T", "aln", "-") == rows
    found = plmdb.Searcher("T", preset="fast", model=MODEL).search(QUERY)
    assert found["target"].tolist() == [row[1] for row in rows]
    assert [path.name for path in Path("T").glob("*.json")] == ["sequences.json"]
    as_if_large(monkeypatch)
    cli("search", "Q", "T", "whole", *FAST)
    assert cli("convertalis", "Q", "T", "whole", "-") == rows
    cli("checkdb", "Q")


def test_a_query_has_the_same_hits_alone_and_in_a_short_list(cli, monkeypatch):
    monkeypatch.setattr("plmdb.searching.profile_prefilter._DOUBTFUL", 4)
    together, (name, sequence) = (
        cli("easy-search", QUERY, TARGET, "-", *FAST, "-e", 100),
        [*read_proteins(QUERY).items()][-1],
    )
    monkeypatch.setattr("plmdb.searching.profile_prefilter._LARGEST_BLOCK", 7)
    alone = cli("easy-search", write_proteins("one.fasta", {name: sequence}), TARGET, "-", *FAST, "-e", 100)
    assert alone == [row for row in together if row[0] == name]
    assert cli("easy-search", "one.fasta", TARGET, "-", *FAST, "--max-seqs", 2) == alone[:2]


def test_a_large_family_takes_no_place_from_another_domains_homolog(cli, data, monkeypatch):
    monkeypatch.setattr("plmdb.searching.profile_prefilter._DOUBTFUL", 3)
    rng, (first, second) = (
        np.random.default_rng(0),
        [own for own in read_proteins(data / "scope/test.fasta").values() if len(own) > 150][::200][:2],
    )
    targets = {f"crowd{i}": mutated(rng, first, 0.2) for i in range(50)} | {"other": mutated(rng, second, 0.6)}
    fastas = write_proteins("q.fasta", {"fusion": first + second}), write_proteins("t.fasta", targets)
    assert {row[1] for row in cli("easy-search", *fastas, "-", *FAST)} == targets.keys()
    monkeypatch.setattr("plmdb.searching.profile_prefilter._DOUBTFUL", 100)
    assert "other" in {row[1] for row in cli("easy-search", *fastas, "-", *FAST, "--max-seqs", 5)}


def test_it_serves_as_the_prefilter_of_a_model(cli):
    cli("createdb", TARGET, "T")
    rows = cli("easy-search", QUERY, "T", "-", *FAST, "--align-model", MODEL, "--max-seqs", 4)
    (kept,) = (line for line in cli("dbinfo", "T") if line[0].startswith("candidates") and line[1] == "proteins")
    assert 0 < len(rows) <= int(kept[2]) <= 12
    full = cli("easy-search", QUERY, TARGET, "-", "--model", MODEL)
    assert all(row in full for row in rows)


def test_it_uses_the_codes_that_a_target_has_if_asked(cli, databases):
    assert cli("easy-search", "Q", "T", "-", "--candidates", "profile") == cli("easy-search", "Q", "T", "-")
    shutil.copytree(ROOT / "formats/golden-1/DB", "old")
    assert len(cli("easy-rbh", "old", "old", "-", *FAST)) == 3


def test_further_alignments_global_ones_and_odd_proteins(cli):
    domain = next(iter(read_proteins(QUERY).values()))
    targets = {"twice": domain + b"GSGSG" + mutated(np.random.default_rng(0), domain, 0.3), "x": b"X" * 50, "m": b"M"}
    fastas = (
        write_proteins("q.fasta", {"domain": domain, "x": b"X" * 50, "m": b"M"}),
        write_proteins("t.fasta", targets),
    )
    rows = cli("easy-search", *fastas, "-", *FAST, "--alt-ali", 3)
    assert [row[1] for row in rows if row[0] == "domain"] == ["twice", "twice"]
    assert {tuple(row[:2]) for row in rows if row[0] != "domain"} == {("x", "x"), ("m", "m")}
    assert cli("easy-search", *fastas, "-", *FAST, "--mode", "global")[0][8:10] == ["1", str(len(targets["twice"]))]


def test_what_needs_the_targets_vectors_is_refused_before_embedding(cli):
    for options in (["--format-output", "query,predtm"], ["--min-similarity", 0.3]):
        assert "--preset fast" in cli.error("easy-search", QUERY, TARGET, "-", *FAST, *options, status=2)
    assert "no profile head" in cli.error("easy-search", QUERY, TARGET, "-", "--preset", "fast", "--model", "esm2-35m")


def test_it_finds_far_more_than_the_letters_and_iteration_adds_to_that(cli, data):
    domains = [record for record in read_labelled(data / "scope/test.fasta") if record[1].startswith("d.")][:400]
    Path("in.fasta").write_bytes(
        b"".join(b">%s %s\n%s\n" % (name.encode(), label.encode(), own) for name, label, own in domains)
    )
    found = {}
    for name, options in {"letters": ["--scoring", "blosum62"], "once": [], "thrice": ["--num-iterations", 3]}.items():
        cli("easy-search", "in.fasta", "in.fasta", "hits.m8", "tmp", *FAST, "-e", 10, *options)
        found[name] = measure("scope", "in.fasta", "hits.m8")["superfamily"]
        assert measure("evalue", "in.fasta", "hits.m8")["1"] < 3
    assert found["letters"] + 0.03 < found["once"] < found["thrice"]


def test_a_long_wait_is_announced_with_the_quicker_ways(cli, monkeypatch):
    cli("createdb", TARGET, "T")
    monkeypatch.setattr("plmdb.embedding.proteins.estimate_seconds", lambda *_: 601.0)
    cli("embeddb", "T", "--model", MODEL)
    assert cli.err.index("--preset fast embeds no target") < cli.err.index("Embedded in")


def test_a_head_that_is_fitted_on_a_sample_prefers_a_homolog(cli, data):
    cli("calibrate", data, "mine", "--model", MODEL, "--profile-head", "--sample", 0.02, "--steps", 40)
    mine = records.from_bytes(ProfileModel, Path("mine").read_bytes(), "mine")
    rng, query = np.random.default_rng(0), next(iter(read_proteins(QUERY).values()))
    (states,) = load_network(identified(find_model(MODEL)))([query], mine.head.layers.tolist())
    profile = PredictedProfile.of(
        mine.head(query, layer_norm(states)), LetterProfile.of(np.frombuffer(query, np.uint8))
    )
    letters = np.frombuffer(mutated(rng, query, 0.5) + shuffled(rng, query), np.uint8)
    targets = Proteins(Residues.plain(letters), np.array([0, len(query)]), np.full(2, len(query)))
    related, unrelated = mine.statistics.model_log_chances(
        profile_evidence(len(query), targets.lengths, log_sums(profile.odds, targets))
    )
    assert related < np.log(1e-3) < unrelated
