"""Find a query's neighbours through the target's index. Their scores are those of the exact scan."""

import numpy as np
from numpy.typing import NDArray

from plmdb.db.index import GRAPH_FILE, Index
from plmdb.db.sequences import Sequences
from plmdb.models.heads import Floats, unit
from plmdb.scoring.lists import load_faiss
from plmdb.scoring.neighbours import Neighbours, Vectors, best_of, pair_scores
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.scoring.words import sharing_words


def _shortlist(count: int) -> int:
    """How many are scored exactly, to find the best `count`."""
    return 2 * count + 400


def nearest_in_lists(index: Index, query: Vectors, targets: Vectors, count: int, probes: int | None) -> Neighbours:
    rows, rough_scores = index.structure.search(query, _shortlist(count), probes)
    are_real = index.are_real(rows)
    shortlist = best_of([Neighbours(rows[are_real], rough_scores[are_real])], _shortlist(count), distinct=False)
    rows = np.sort(shortlist.rows)
    return best_of([Neighbours(rows, pair_scores(query, targets, rows)[:, 1])], count)


def seeded_by_words(index: Index, query: NDArray[np.uint8], targets: Sequences, count: int) -> Neighbours:
    """Like `SeedMatcher.best`, among the targets that share the most of the sampled words."""
    rows = sharing_words(index.layer["words"], query, _shortlist(count))
    rows = rows[index.are_real(rows, len(targets))]
    scores = SeedMatcher.of_one(query).scores(targets.residues, targets.offsets[rows], targets.lengths(rows))[:, 0]
    return best_of([Neighbours(rows, scores.astype(np.float32)).where(scores >= SEEDED)], count)


def nearest_in_graph(index: Index, means: Floats, count: int, probes: int | None) -> list[NDArray[np.int64]]:
    """For each mean, rows that should hold its `count` best by cosine."""
    wanted = min(_shortlist(count), index.proteins)
    settings = load_faiss().SearchParametersHNSW(efSearch=min(probes or wanted, index.proteins))
    try:
        _, found = index.structure.search(unit(means), wanted, params=settings)
    except RuntimeError as error:
        raise index.layer.damaged(f"{GRAPH_FILE} cannot be searched") from error
    return [np.unique(rows[index.are_real(rows)]) for rows in found]
