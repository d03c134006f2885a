"""Large databases derived from small real ones, as embedding millions of proteins would take weeks.

Each protein descends from a real one, at a distance drawn evenly from that of a remote homolog to that of a close one.
Its vectors keep a cosine of 0.4 to 0.95 to the parent's. The rest is another real vector with random signs, which has
the spread of real ones. Its sequence keeps 20 to 90% of the parent's residues. Its codes, if any, are the parent's.
"""

from collections import Counter

import numpy as np

from benchmarks.common import embedding_of
from plmdb.batching import chunks
from plmdb.db.embeddings import Detail, EmbeddingWriter
from plmdb.db.sequences import Sequences, writing_sequences
from plmdb.parallel import Workers
from plmdb.scoring.neighbours import Vectors
from plmdb.storage.checked import spans
from plmdb.storage.writer import commit, draft_layer

_AT_ONCE = 2000


def _write_sequences(sources, database, parents, closeness):
    letters = np.concatenate([own.residues[:] for own in sources])
    lengths = np.concatenate([np.diff(own.offsets[:]) for own in sources])
    starts, rng = lengths.cumsum() - lengths, np.random.default_rng(1)
    with writing_sequences(database, Counter()) as writer:
        for rows in chunks(range(len(parents)), _AT_ONCE):
            own = lengths[parents[rows]]
            residues = letters[spans(starts[parents[rows]], own)]
            is_kept = rng.random(len(residues), np.float32) < np.repeat(0.2 + 0.7 * closeness[rows], own)
            residues = np.where(is_kept, residues, letters[rng.integers(len(letters), size=len(residues))]).tobytes()
            ids = [b"derived%d" % row for row in rows]
            proteins = [
                residues[end - size : end] for end, size in zip(own.cumsum().tolist(), own.tolist(), strict=True)
            ]
            writer.add("derived", ids, ids, proteins)
    return starts, lengths


def derive(databases, database, count, model, with_codes=False):
    sources = list(map(Sequences.open, databases))
    embeddings = [embedding_of(source, model) for source in databases]
    rng = np.random.default_rng(0)
    parents, closeness = rng.integers(sum(map(len, sources)), size=count), rng.random(count, np.float32)
    starts, lengths = _write_sequences(sources, database, parents, closeness)
    real, made = Vectors.join([own.vectors for own in embeddings]), Sequences.open(database)
    traits = np.concatenate([own.layer["traits"] for own in embeddings])
    codes = np.concatenate([own.layer["codes"] for own in embeddings]) if with_codes else None
    directions, counts = real.values * real.scales[:, None], np.diff(real.offsets)
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    directions /= norms.clip(1e-9)
    signs = rng.choice(np.float32([-1, 1]), (4096, directions.shape[1]))

    def descendants(rows):
        rng, own = np.random.default_rng([2, rows.start]), parents[rows]
        at, cosines = (
            spans(real.offsets[own], counts[own]),
            np.repeat(0.4 + 0.55 * closeness[rows], counts[own])[:, None],
        )
        noise = directions[rng.integers(len(directions), size=len(at))] * signs[rng.integers(len(signs), size=len(at))]
        return (
            rows,
            own,
            Vectors.quantised((cosines * directions[at] + np.sqrt(1 - cosines**2) * noise) * norms[at], None),
        )

    encoder = embeddings[0].encoder
    with draft_layer(database, embeddings[0].layer.name) as draft, Workers().working() as workers:
        writer = EmbeddingWriter(draft, encoder, Detail(codes=with_codes))
        for rows, own, vectors in workers.map(descendants, chunks(range(count), _AT_ONCE)):
            draft.append_ends("vector_offsets", "vectors", counts[own])
            arrays = {"vectors": vectors.values, "vector_scales": vectors.scales, "traits": traits[own]}
            arrays |= {
                "offsets": made.offsets[rows.start + 1 : rows.stop + 1],
                "digests": made.digests[rows.start : rows.stop],
            }
            for name, array in (
                arrays | ({"codes": codes[spans(starts[own], lengths[own])]} if with_codes else {})
            ).items():
                draft.append(name, array)
        commit(draft, f"derived {made.content}", **writer.finish(made.content))
