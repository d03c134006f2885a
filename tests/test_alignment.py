import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plmdb.scoring.alignment import MASKED, Residues, Scoring, blosum62

pytestmark = pytest.mark.kernel


def pair_scores(scoring, query, target):
    letters = blosum62()[np.ix_(query.letters - MASKED, target.letters - MASKED)]
    products = query.codes.astype(int) @ target.codes.astype(int).T
    return products + scoring.blosum_weight * letters - scoring.shift


def gotoh(scores, gap_open, extend, local):
    """The textbook recurrence, one cell at a time."""
    columns = scores.shape[1]

    def edge(n):
        return 0 if local or n == 0 else -gap_open - (n - 1) * extend

    above, down, best = [edge(j) for j in range(columns + 1)], [-np.inf] * (columns + 1), 0
    for i, pair in enumerate(scores.tolist(), 1):
        row, across = [edge(i)], -np.inf
        for j in range(1, columns + 1):
            down[j] = max(down[j] - extend, above[j] - gap_open)
            across = max(across - extend, row[-1] - gap_open)
            row.append(max(above[j - 1] + pair[j - 1], down[j], across, 0 if local else -np.inf))
        above, best = row, max(best, *row)
    return best if local else above[columns]


def walk(scoring, scores, traces, steps, k):
    i, j, total = traces.query_start[k], traces.target_start[k], 0
    for count, operation in zip(steps >> 2, steps & 3, strict=True):
        count = int(count)
        if operation == 0:
            total += scores[i : i + count, j : j + count].trace()
        else:
            total -= scoring.gap_open + (count - 1) * scoring.gap_extend
        i, j = i + count * (operation != 2), j + count * (operation != 1)
    assert (i, j) == (traces.query_end[k], traces.target_end[k])
    return total


def random_residues(rng, length, width):
    letters = rng.integers(ord("A"), ord("Z") + 1, length, dtype=np.uint8)
    return Residues(letters, rng.integers(-63, 64, (length, width), dtype=np.int8))


@given(
    seed=st.integers(0, 2**32),
    length=st.integers(1, 100),
    width=st.sampled_from([0, 4, 64, 80]),
    mode=st.sampled_from(["local", "global"]),
    extend=st.sampled_from([0, 1, 300, 4000]),
    extra=st.sampled_from([0, 11, 9000]),
    span_cells=st.sampled_from([1, 2**22]),
)
def test_scores_and_paths_are_optimal(seed, length, width, mode, extend, extra, span_cells):
    rng = np.random.default_rng(seed)
    scoring = Scoring(int(rng.choice([1, 500])), int(rng.choice([0, 2000])), extend + extra, extend)
    query, pool = random_residues(rng, length, width), random_residues(rng, 60, width)
    relative = np.sort(rng.integers(0, length, length))
    pool = Residues(*(np.concatenate([a, b[relative]]) for a, b in zip(pool, query, strict=True)))
    starts, lengths = np.array([0, 7, 50]), np.array([1, rng.integers(1, 50), length + 10])
    aligner = scoring.aligner(query, mode)
    scores, traces = aligner.scores(pool, starts, lengths), aligner.traces(pool, starts, lengths, span_cells)
    for k, steps in enumerate(np.split(traces.steps, traces.step_count.cumsum()[:-1])):
        matrix = pair_scores(scoring, query, pool.part(starts[k], starts[k] + lengths[k]))
        expected = gotoh(matrix, scoring.gap_open, scoring.gap_extend, mode == "local")
        assert scores[k] == traces.score[k] == walk(scoring, matrix, traces, steps, k) == expected
        assert traces.pairs[k] == (steps >> 2)[steps & 3 == 0].sum()
        assert traces.gap_opens[k] == np.count_nonzero(steps & 3)


def test_extreme_codes_do_not_saturate():
    residues = Residues(np.full(40, ord("A"), np.uint8), np.full((40, 64), 63, np.int8))
    assert Scoring(0, 0, 1, 1).aligner(residues).scores(residues, [0], [40]) == 40 * 64 * 63 * 63


def test_targets_outside_the_residues_are_refused():
    residues = random_residues(np.random.default_rng(0), 10, 4)
    with pytest.raises(ValueError, match="outside"):
        Scoring(1, 0, 1, 1).aligner(residues).scores(residues, [5], [6])
