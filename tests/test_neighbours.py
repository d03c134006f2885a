import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plmdb.kernels.seeds import SEGMENT_COST
from plmdb.scoring.alignment import MASKED, blosum62
from plmdb.scoring.neighbours import Vectors, best_of, nearest, pair_scores
from plmdb.scoring.seeds import SeedMatcher

pytestmark = pytest.mark.kernel


def random_vectors(rng, proteins, most, width, limit):
    offsets = np.r_[0, rng.integers(1, most + 1, proteins).cumsum()]
    values = rng.integers(-limit, limit + 1, (offsets[-1], width), dtype=np.int8)
    return Vectors(values, rng.choice(np.float32([0.5, 1, 1.7]), offsets[-1]), offsets)


@given(
    seed=st.integers(0, 2**32),
    most=st.sampled_from([1, 3, 150]),
    width=st.sampled_from([4, 36, 256]),
    limit=st.sampled_from([1, 63]),  # small values make many ties
    count=st.integers(1, 50),
)
def test_scan_equals_a_sorted_matrix_product(seed, most, width, limit, count):
    rng = np.random.default_rng(seed)
    queries, targets = random_vectors(rng, 5, most, width, limit), random_vectors(rng, 40, most, width, limit)
    products = np.float32(queries.values) @ np.float32(targets.values).T * np.outer(queries.scales, targets.scales)
    best = np.maximum.reduceat(np.maximum.reduceat(products, queries.offsets[:-1]), targets.offsets[:-1], axis=1)
    parts = zip(nearest(queries, targets, 0, 13, count), nearest(queries, targets, 13, 40, count), strict=True)
    for query, own in enumerate(parts):
        rows, scores = best_of(own, count)
        assert rows.tolist() == np.argsort(-best[query], kind="stable")[:count].tolist()
        assert scores.tolist() == best[query, rows].tolist()
        whole, paired = pair_scores(queries.part(query, query + 1), targets, rows).T
        assert paired.tolist() == scores.tolist()
        assert whole.tolist() == products[queries.offsets[query], targets.offsets[rows]].tolist()


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_a_shared_segment_is_seeded_whatever_else_is_in_the_batch(seed, place):
    rng = np.random.default_rng(seed)
    shared, *flanks = (
        rng.choice(np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8), n) for n in (20, *rng.integers(1, 90, 6))
    )
    target, queries = np.r_[flanks[0], shared, flanks[1]], [*flanks[2:]]
    queries.insert(place, shared)

    def scores(own):
        matcher = SeedMatcher(np.concatenate(own), np.cumsum([0, *map(len, own)]))
        return matcher.scores(np.r_[target, target], np.array([0, len(target)]), np.full(2, len(target)))

    together = scores(queries)
    assert together[0].tolist() == together[1].tolist() == [scores([query])[0, 0] for query in queries]
    assert together[0, place] >= blosum62()[shared - MASKED, shared - MASKED].sum() - SEGMENT_COST
