import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_alignment import pair_scores, random_residues, walk

from plmdb.kernels.paths import Trimming
from plmdb.kernels.posterior import Decoding
from plmdb.scoring.alignment import Proteins, Residues, Scoring, with_counts
from plmdb.scoring.blosum import letter_log_chances
from plmdb.scoring.decoding import contrasted, decoded, path_scores, trimmed
from plmdb.scoring.letters import POINT, SCORING, LetterProfile
from plmdb.scoring.tags import in_tags
from plmdb.training import decoys

pytestmark = pytest.mark.kernel


def incoming(odds, gap_open, gap_extend):
    """For each cell, the odds of all that can come before its pair, one cell at a time."""
    paired, down, across = np.zeros((3, len(odds) + 1, odds.shape[1] + 1))
    before = np.zeros(odds.shape)
    for i, j in np.ndindex(odds.shape):
        before[i, j] = 1 + paired[i, j] + down[i, j] + across[i, j]
        paired[i + 1, j + 1] = before[i, j] * odds[i, j]
        down[i + 1, j + 1] = paired[i, j + 1] * gap_open + down[i, j + 1] * gap_extend
        across[i + 1, j + 1] = paired[i + 1, j] * gap_open + across[i + 1, j] * gap_extend
    return before


def related(seed, length, width):
    rng = np.random.default_rng(seed)
    query = random_residues(rng, length, width)
    return query, Residues(*(side[np.sort(rng.integers(0, length, length))] for side in query))


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([0, 64]))
def test_confidences_are_the_textbook_posteriors(seed, length, width):
    (query, target), scoring = related(seed, length, width), Scoring(4000, 3000, 50_000, 5000)
    proteins, decoding = Proteins.one(target), Decoding(2e-5, 0.1, 0.7, 0.25, margin=80, overhang=80)
    found = decoded(
        query.codes, scoring.profile(query.letters), decoding, proteins, scoring.aligner(query).paths(*proteins)
    )
    odds = np.exp(decoding.nats * pair_scores(scoring, query, target))
    forward, backward = incoming(odds, 0.1, 0.7), incoming(odds[::-1, ::-1], 0.1, 0.7)[::-1, ::-1]
    chances = forward * odds * backward / (forward * odds).sum()
    _, i, j = with_counts(*found.paths, query.letters, target.letters, proteins.starts).paired_positions(
        0, proteins.starts
    )
    np.testing.assert_allclose(found.confidence / 255, chances[i, j], atol=0.01)
    least = min(0.25, chances.max() / 3)
    assert (chances[i, j] - least).sum() >= chances.max() - least - 0.01 or not scoring.aligner(query).scores(*proteins)


def test_a_long_alignment_does_not_overflow():
    query = random_residues(np.random.default_rng(0), 3000, 64)
    scoring, proteins = Scoring(0, 0, 9000, 600), Proteins.one(query)
    guide = scoring.aligner(query).paths(*proteins)
    found = decoded(
        query.codes, scoring.profile(query.letters), Decoding(2.5e-4, 0.07, 0.8, 0.25, 14, 12), proteins, guide
    )
    assert found.paths.steps.tolist() == [3000 << 2]
    assert found.confidence.min() == 255


@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(0, 60_000), st.sampled_from([0, 10**5]))
def test_a_trimmed_path_is_part_of_the_path_and_is_scored_as_one_walks_it(seed, length, least, cut):
    (query, target), scoring = related(seed, length, 64), Scoring(500, 0, 9000, 300)
    proteins, by_column = Proteins.one(target), scoring.by_column(query)

    def pairs(paths):
        traces = with_counts(*paths, query.letters, target.letters, proteins.starts)
        assert path_scores(by_column, proteins, paths).with_gaps == walk(
            scoring, pair_scores(scoring, query, target), traces, paths.steps, 0
        )
        return set(zip(*traces.paired_positions(0, proteins.starts), strict=True))

    whole = scoring.aligner(query).paths(*proteins)
    assert set() < pairs(trimmed(by_column, Trimming(least, 0.5, 5, cut, 10**6), proteins, whole)) <= pairs(whole)


@given(st.integers(0, 2**32), st.integers(1, 50))
def test_contrasted_codes_follow_their_formula(seed, length):
    codes = random_residues(np.random.default_rng(seed), length, 8).codes // 2
    centred = np.array([code - codes[max(i - 10, 0) : i + 11].mean(axis=0) for i, code in enumerate(codes)])
    scales = np.linalg.norm(codes, axis=1) / np.linalg.norm(centred, axis=1).clip(1e-9)
    np.testing.assert_allclose(contrasted(codes), centred * scales[:, None], atol=0.51)


@pytest.mark.parametrize("kind", [decoys.biased, decoys.disordered, decoys.tandem_repeat, decoys.coiled_coil])
def test_simple_stretches_of_one_kind_score_no_more_than_chance(kind):
    rng = np.random.default_rng(0)
    letters = np.frombuffer(b"".join(kind(rng, 150) for _ in range(40)), np.uint8)
    query_letters = np.frombuffer(b"".join(kind(rng, 150) for _ in range(20)), np.uint8).reshape(20, -1)
    targets = Proteins(Residues.plain(letters), np.arange(0, len(letters), 150), np.full(40, 150))

    def least_chance(profile_of):
        aligners = (SCORING.aligner(Residues.plain(query), profile=profile_of(query)) for query in query_letters)
        return min(letter_log_chances(aligner.scores(*targets) / POINT, 150, 150).chances.min() for aligner in aligners)

    assert least_chance(SCORING.profile) < math.log(1e-6)
    assert least_chance(lambda query: LetterProfile.of(query).scores) > math.log(0.1 / (20 * 40))


@given(st.text("ACDWY", max_size=20), st.text("ACDWY", max_size=20))
def test_a_tag_is_found_wherever_it_lies(before, after):
    text = f"{before}WW" + "EQKLISEEDL" + f"WW{after}"
    assert np.flatnonzero(in_tags(np.frombuffer(text.encode(), np.uint8))).tolist() == list(
        range(len(before) + 2, len(before) + 12)
    )
