"""The index layer of an embedding: inverted lists and words for a calibrated one, an HNSW graph for means."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.embeddings import Embedding
from plmdb.db.sequences import EMBEDDING_PREFIX
from plmdb.scoring.lists import Lists, entry_bytes, load_faiss
from plmdb.scoring.neighbours import Vectors
from plmdb.storage import rules
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import Layer, manifest_path, open_layer

log = logging.getLogger(__name__)

GRAPH_FILE = "graph.faiss"
_GRAPH_KIND = b"IHNs"  # FAISS's tag for HNSW over scalar-quantised vectors


def index_name(embedding: Embedding) -> str:
    return "index-" + embedding.layer.name.removeprefix(EMBEDDING_PREFIX)


def index_fingerprint(embedding: Embedding) -> str:
    """Adding codes to the embedding leaves it as it is."""
    manifest = embedding.layer.manifest
    scanned = manifest["files"]["vectors" if embedding.encoder.is_calibrated else "means"]
    return fingerprint("index", manifest["sequences"], scanned["xxh128"])


class Index:
    def __init__(self, layer: Layer) -> None:
        self.layer, self.proteins, self._width = layer, layer.fact("proteins", int), layer.fact("width", int)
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
        kind = "IVF" if embedding.encoder.is_calibrated else "HNSW"
        if (index.proteins, index._width, index.kind) != (embedding.proteins, len(embedding.whole(0)), kind):
            raise index.layer.damaged("it does not fit the embedding")
        index.structure  # noqa: B018 - now, as a writer may replace the file
        return index

    def belongs_to(self, embedding: Embedding) -> bool:
        return embedding.proteins > 0 and self.layer.fingerprint == index_fingerprint(embedding)

    @cached_property
    def structure(self) -> Any:
        """The `Lists`, or FAISS's graph."""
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
            and {(part.ntotal, part.d, part.metric_type) for part in (graph, stored)}
            == {(self.proteins, self._width, faiss.METRIC_L2)}
            and (stored.sq.qtype, stored.sq.d, stored.code_size)
            == (faiss.ScalarQuantizer.QT_8bit, self._width, self._width)
            and (stored.sq.trained.size(), stored.codes.size()) == (2 * self._width, self.proteins * self._width)
        )
        if not is_sound:
            raise damage
        return graph

    def are_real(self, rows: NDArray[np.int64], count: int | None = None) -> NDArray[np.bool_]:
        """Of rows that the index gave, which fills its answers up with -1. Words name the `count` proteins."""
        if rows.max(initial=0) >= (count or self.proteins):
            raise self.layer.damaged("it names a protein that is not there")
        return rows >= 0
