"""Build the index of an embedding."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.batching import chunks, runs, sizes
from plmdb.db.embeddings import Embedding
from plmdb.db.index import GRAPH_FILE, index_fingerprint, index_name
from plmdb.db.sequences import Sequences
from plmdb.memory import bytes_within
from plmdb.models.heads import unit
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.scoring import words
from plmdb.scoring.lists import SAMPLES_PER_LIST, Lists, entry_bytes, load_faiss, train_centres
from plmdb.scoring.neighbours import Vectors
from plmdb.storage.draft import Draft
from plmdb.storage.layer import is_current
from plmdb.storage.scratch import Spool
from plmdb.storage.writer import check_disk, commit, draft_layer

log = logging.getLogger(__name__)

_VECTORS_AT_ONCE = 2**12
_RESIDUES_AT_ONCE = 2**20
_LINKS = 32  # of a node in the graph's upper levels; twice as many in the lowest
_BYTES_PER_NODE = 8 * _LINKS + 120


def _sample(vectors: Vectors, workers: Workers) -> NDArray[np.float32]:
    """Enough for as many lists as each will have entries, if that fits in memory."""
    total, width = vectors.values.shape
    wanted = min(SAMPLES_PER_LIST * math.isqrt(total), total)
    count = bytes_within(workers.memory_limit, 8 * width * wanted) // (8 * width)  # FAISS needs as much again
    rows, sample = np.arange(count) * total // count, np.empty((count, width), np.float32)
    for run in chunks(range(count), _VECTORS_AT_ONCE):
        sampled = rows[run.start : run.stop]
        sample[run.start : run.stop] = vectors.values[sampled] * vectors.scales[sampled][:, None]
    return sample


def _append_lists(draft: Draft, vectors: Vectors, workers: Workers) -> None:
    centres, radii = train_centres(_sample(vectors, workers), workers.threads)
    lists, (total, width), counts = Lists(centres, radii), vectors.values.shape, np.zeros(len(radii), np.int64)
    members, codes, owners = (
        Spool("u4", draft.folder),
        Spool("u1", draft.folder, (lists.code_bytes,)),
        Spool("u4", draft.folder),
    )

    def encode(rows: range) -> tuple[NDArray[Any], ...]:
        part = vectors.part(rows.start, rows.stop)
        return *lists.encode(part), np.repeat(rows, np.diff(part.offsets))

    with progress("Indexing", total, "vectors") as bar:
        batches = runs(sizes(vectors.offsets, range(len(vectors.offsets) - 1)), _VECTORS_AT_ONCE)
        for columns in workers.map(encode, batches):
            for spool, column in zip((members, codes, owners), columns, strict=True):
                spool.append(column)
            counts += np.bincount(columns[0], minlength=len(counts))
            draft.append("entries", np.zeros((len(columns[0]), entry_bytes(width)), np.uint8))
            bar.update(len(columns[0]))
    offsets, filled, entries = np.r_[0, counts.cumsum()], 0 * counts, draft.mapped("entries")
    spooled = [spool.finish() for spool in (members, codes, owners)]
    for run in chunks(range(total), 2**18):
        order = np.argsort(spooled[0][run.start : run.stop], kind="stable") + run.start
        list_numbers, *rest = (column[order] for column in spooled)
        lists.place(
            entries,
            offsets,
            list_numbers,
            filled[list_numbers] + np.arange(len(list_numbers)) - list_numbers.searchsorted(list_numbers),
            *rest,
        )
        filled += np.bincount(list_numbers, minlength=len(filled))
    for name, array in {
        "centres": centres.values,
        "centre_scales": centres.scales,
        "radii": radii,
        "list_offsets": offsets,
    }.items():
        draft.append(name, array)


def _append_words(draft: Draft, sequences: Sequences, workers: Workers) -> None:
    def keys(rows: range) -> NDArray[np.uint64]:
        offsets = sequences.offsets[rows.start : rows.stop + 1]
        return words.word_keys(sequences.residues[offsets[0] : offsets[-1]], np.diff(offsets), rows.start)

    for part in workers.map(keys, runs(sizes(sequences.offsets, range(len(sequences))), _RESIDUES_AT_ONCE)):
        draft.append("words", part)
    draft.mapped("words").sort()


def _append_graph(draft: Draft, means: NDArray[np.float32], threads: int) -> None:
    """Among unit vectors, the nearest are those of the highest cosine."""
    faiss, (count, width) = load_faiss(threads), means.shape
    graph = faiss.IndexHNSWSQ(width, faiss.ScalarQuantizer.QT_8bit, _LINKS)
    graph.hnsw.efConstruction = 100

    def batches() -> Iterator[NDArray[np.float32]]:
        return (unit(means[rows.start : rows.stop]) for rows in chunks(range(count), _VECTORS_AT_ONCE))

    graph.train(np.vstack([extreme(batch, axis=0) for batch in batches() for extreme in (np.min, np.max)]))
    with progress("Indexing", count, "vectors") as bar:
        for batch in batches():
            graph.add(batch)
            bar.update(len(batch))
    with (draft.folder / GRAPH_FILE).open("wb") as file:
        faiss.write_index(graph, faiss.PyCallbackIOWriter(file.write))
    draft.adopt(GRAPH_FILE)


def write_index(sequences: Sequences, embedding: Embedding, workers: Workers) -> None:
    database, name, identity = sequences.layer.database, index_name(embedding), index_fingerprint(embedding)
    if is_current(database, name, identity):
        log.info("%s: its index is up to date", database)
        return
    width, is_calibrated = len(embedding.whole(0)), embedding.encoder.is_calibrated
    graph_bytes = 0 if is_calibrated else len(sequences) * (width + _BYTES_PER_NODE)
    # The graph is built in memory, in arrays that double as they grow.
    workers.reserve(shared=3 * graph_bytes)
    with draft_layer(database, name) as draft:
        if is_calibrated:
            list_bytes = len(embedding.vectors.values) * entry_bytes(width)
            check_disk(database, list_bytes + max(list_bytes, len(sequences.residues) * 8 / words.STRIDE))
            _append_lists(draft, embedding.vectors, workers)
            _append_words(draft, sequences, workers)
        else:
            check_disk(database, graph_bytes)
            _append_graph(draft, embedding.layer["means"], workers.threads)
        commit(draft, identity, sequences=sequences.content, proteins=embedding.proteins, width=width)
