"""The index layer of an embedding: inverted lists and words for a calibrated one, an HNSW graph for means."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db import embeddings, rules
from plmdb.db.embeddings import Embedding
from plmdb.db.layer import Layer, fingerprint, manifest_path, open_layer
from plmdb.db.sequences import Sequences
from plmdb.models.representation import unit
from plmdb.scoring.lists import Lists, entry_bytes, load_faiss
from plmdb.scoring.neighbours import Neighbours, Vectors, best_of, pair_scores
from plmdb.scoring.seeds import SEEDED, SeedMatcher
from plmdb.scoring.words import sharing_words

log = logging.getLogger(__name__)

GRAPH_FILE = "graph.faiss"
_GRAPH_KIND = b"IHNs"  # FAISS's tag for HNSW over scalar-quantised vectors


def index_name(embedding: Embedding) -> str:
    return "index-" + embedding.layer.name.removeprefix(embeddings.PREFIX)


def index_fingerprint(embedding: Embedding) -> str:
    """Adding codes to the embedding leaves it as it is."""
    manifest = embedding.layer.manifest
    scanned = manifest["files"]["vectors" if embedding.recipe.calibration_file else "means"]
    return fingerprint("index", manifest["sequences"], scanned["xxh128"])


def _shortlist(count: int) -> int:
    """How many are scored exactly, to find the best `count`."""
    return 2 * count + 400


class Index:
    def __init__(self, layer: Layer) -> None:
        self.layer, self._proteins, self._width = layer, layer.fact("proteins", int), layer.fact("width", int)
        self.kind = "HNSW" if GRAPH_FILE in layer.arrays else "IVF"
        layer.fact("sequences", str)
        if self.kind == "HNSW":
            layer.expect(GRAPH_FILE, "u1")
            return
        count = len(layer.expect("centres", "i1", (None, self._width)))
        for name in ("centre_scales", "radii"):
            layer.expect(name, "<f4", (count,), rules.within(-1e6, 1e6))
        entries = len(layer.expect("entries", "u1", (None, entry_bytes(self._width))))
        layer.expect_offsets("list_offsets", count, entries)
        layer.expect("words", "<u8")
        if not entries:
            raise layer.damaged("it is empty")

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.layer,)

    @classmethod
    def find(cls, embedding: Embedding) -> "Index | None":
        database, name = embedding.layer.database, index_name(embedding)
        if not manifest_path(database, name).exists():
            return None
        index = cls(open_layer(database, name))
        if not index.belongs_to(embedding):
            log.warning("%s: its index is out of date, so every target is scanned; run plmdb createindex", database)
            return None
        kind = "IVF" if embedding.recipe.calibration_file else "HNSW"
        if (index._proteins, index._width, index.kind) != (embedding.proteins, len(embedding.whole(0)), kind):
            raise index.layer.damaged("it does not fit the embedding")
        index._searcher  # noqa: B018 - now, as a writer may replace the file
        return index

    def belongs_to(self, embedding: Embedding) -> bool:
        return embedding.proteins > 0 and self.layer.fingerprint == index_fingerprint(embedding)

    @cached_property
    def _searcher(self) -> Any:
        if self.kind == "HNSW":
            return self._read_graph()
        centres, scales, radii, offsets = (
            self.layer[name][:] for name in ("centres", "centre_scales", "radii", "list_offsets")
        )
        lists = Lists(Vectors(centres, scales, np.arange(len(centres) + 1)), radii)
        lists.attach(self.layer["entries"], offsets)
        return lists

    def _read_graph(self) -> Any:
        faiss, damage = load_faiss(), self.layer.damaged(f"{GRAPH_FILE} is not the graph that it should be")
        if self.layer[GRAPH_FILE][:][:4].tobytes() != _GRAPH_KIND:  # a search may visit any part, so all is checked
            raise damage
        try:
            graph = faiss.read_index(str(self.layer.folder / GRAPH_FILE), faiss.IO_FLAG_MMAP_IFC)
        except (RuntimeError, MemoryError) as error:
            raise damage from error
        stored = faiss.downcast_index(graph.storage)
        is_sound = (
            isinstance(stored, faiss.IndexScalarQuantizer)
            and {(own.ntotal, own.d, own.metric_type) for own in (graph, stored)}
            == {(self._proteins, self._width, faiss.METRIC_L2)}
            and (stored.sq.qtype, stored.sq.d, stored.code_size)
            == (faiss.ScalarQuantizer.QT_8bit, self._width, self._width)
            and (stored.sq.trained.size(), stored.codes.size()) == (2 * self._width, self._proteins * self._width)
        )
        if not is_sound:
            raise damage
        return graph

    def _real(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        if rows.max(initial=0) >= self._proteins:
            raise self.layer.damaged("it names a protein that is not there")
        return rows >= 0

    def nearest(self, queries: Vectors, targets: Vectors, count: int, probes: int | None) -> list[Neighbours]:
        """Like the exact scan, and with its scores."""
        found = []
        for query in range(len(queries.offsets) - 1):
            own = queries.part(query, query + 1)
            rows, rough = self._searcher.search(own, _shortlist(count), probes)
            real = self._real(rows)
            rows = np.sort(best_of([(rows[real], rough[real])], _shortlist(count), distinct=False)[0])
            found.append(best_of([(rows, pair_scores(own, targets, rows)[:, 1])], count))
        return found

    def seeded(self, query: NDArray[np.uint8], targets: Sequences, count: int) -> Neighbours:
        """Like `SeedMatcher.best`, among the targets that share the most of the sampled words."""
        rows = sharing_words(self.layer["words"], query, _shortlist(count))
        self._real(rows)
        matcher = SeedMatcher(query, np.array([0, len(query)]))
        scores = matcher.scores(targets.residues, targets.offsets[rows], targets.lengths(rows))[:, 0]
        return best_of([(rows[scores >= SEEDED], scores[scores >= SEEDED].astype(np.float32))], count)

    def near_means(self, means: NDArray[np.float32], count: int, probes: int | None) -> list[NDArray[np.int64]]:
        """For each mean, rows that should hold its `count` best by cosine."""
        wanted = min(_shortlist(count), self._proteins)
        settings = load_faiss().SearchParametersHNSW(efSearch=min(probes or wanted, self._proteins))
        try:
            _, found = self._searcher.search(unit(means), wanted, params=settings)
        except RuntimeError as error:
            raise self.layer.damaged(f"{GRAPH_FILE} cannot be searched") from error
        return [np.unique(rows[self._real(rows)]) for rows in found]
