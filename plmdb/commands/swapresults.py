import numpy as np

from plmdb.db.layer import StrPath, fingerprint
from plmdb.db.results import describe_sides, write_result
from plmdb.db.sequences import Sequences
from plmdb.exchange.mmseqs_results import open_result
from plmdb.exchange.streams import refuse_overwrite
from plmdb.scoring.hits import Hits, take

_OTHER_SIDE = np.array([0, 2, 1], np.uint32)  # of each operation in a backtrace


def swapresults(query: StrPath, target: StrPath, result: StrPath, output: StrPath) -> None:
    """Exchange query and target. E-values then refer to a search of the former queries."""
    refuse_overwrite(output, result)
    queries, targets = Sequences.open(query), Sequences.open(target)
    source = open_result(result, queries, targets)
    (hits,) = source.batches(2**62)
    columns, new_queries = hits.columns | {"target": hits.queries}, hits.columns["target"]
    if "evalue" in columns:
        for end in ("start", "end"):
            columns[f"query_{end}"], columns[f"target_{end}"] = columns[f"target_{end}"], columns[f"query_{end}"]
        spaces = (
            targets.lengths(new_queries) / queries.lengths(hits.queries) * len(queries.residues) / len(targets.residues)
        )
        # Our E-values count proteins, and BLOSUM62's residues.
        growth = len(queries) / len(targets) if source.scoring == "codes" else spaces
        columns |= {"evalue": columns["evalue"] * growth, "bits": columns["bits"] + np.log2(spaces / growth)}
    if "steps" in columns:
        columns["steps"] = columns["steps"] >> 2 << 2 | _OTHER_SIDE.take(columns["steps"] & 3, mode="clip")
    scores = next(
        (columns[name] for name in ("bits", "similarity", "prefilter_score") if name in columns), 0 * new_queries
    )
    pair = new_queries.astype(np.int64) * len(queries) + columns["target"]
    _, first, group = np.unique(pair, return_index=True, return_inverse=True)
    differs = targets.digests[new_queries] != queries.digests[columns["target"]]
    order = np.lexsort((columns["target"], -scores[first[group]], differs, new_queries))
    swapped = Hits(0, np.bincount(new_queries, minlength=len(targets)), take(columns, order))
    identity = fingerprint("swapresults", source.fingerprint, queries.layer.fingerprint, targets.layer.fingerprint)
    write_result(
        output, identity, [swapped], **describe_sides(targets, queries), step="swapresults", scoring=source.scoring
    )
