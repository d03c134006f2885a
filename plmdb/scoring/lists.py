"""FAISS's inverted lists of vectors, compressed to a bit a dimension (RaBitQ), over arrays of our own."""

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.errors import require
from plmdb.scoring.neighbours import Vectors, nearest_rows
from plmdb.storage.checked import readable

SAMPLES_PER_LIST = 40
_ID_BYTES = 8
_FEWEST_PROBES = 24
_FEWEST_VECTORS = 2**15  # scanned for each query vector, which takes a fifth of a millisecond


def load_faiss(threads: int = 1) -> Any:
    """The number of threads holds for the calling thread."""
    faiss = require("faiss", "index")
    faiss.omp_set_num_threads(threads)
    return faiss


def entry_bytes(width: int) -> int:
    """The signs, two factors, and the protein's row."""
    return -(-width // 8) + 8 + _ID_BYTES


def train_centres(sample: NDArray[np.float32], threads: int) -> tuple[Vectors, NDArray[np.float32]]:
    """Directions by spherical k-means, and how far along each its members lie. Changes `sample`."""
    faiss, lengths = load_faiss(threads), np.sqrt(np.einsum("ij,ij->i", sample, sample))
    faiss.normalize_L2(sample)
    count = max(len(sample) // SAMPLES_PER_LIST, 1)
    means = faiss.Kmeans(sample.shape[1], count, niter=10, spherical=True, min_points_per_centroid=1)
    means.train(sample)
    cosines, members = (column[:, 0] for column in means.index.search(sample, 1))
    radii = np.bincount(members, cosines * lengths, count) / np.bincount(members, minlength=count).clip(1)
    return Vectors.quantised(means.centroids, np.arange(count + 1)), radii.astype(np.float32)


class Lists:
    """Lists are chosen by the integer kernel, so they do not depend on the batch or the machine."""

    def __init__(self, centres: Vectors, radii: NDArray[np.float32]) -> None:
        faiss, (count, width) = load_faiss(), centres.values.shape
        self._centres, self._quantiser = centres, faiss.IndexFlatIP(width)
        self._quantiser.add(centres.values * (centres.scales * radii)[:, None])
        self._index = faiss.IndexIVFRaBitQ(self._quantiser, width, count, faiss.METRIC_INNER_PRODUCT)
        self._index.is_trained = True
        self.code_bytes = entry_bytes(width) - _ID_BYTES
        assert self._index.code_size == self.code_bytes

    def encode(self, vectors: Vectors) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Each vector's list and code."""
        faiss, floats = load_faiss(), vectors.values * vectors.scales[:, None]
        lists = np.ascontiguousarray(nearest_rows(vectors, self._centres, 1)[:, 0])
        codes = np.empty((len(lists), self.code_bytes), np.uint8)
        self._index.encode_vectors(len(lists), *map(faiss.swig_ptr, (floats, lists, codes)))
        return lists, codes

    def place(self, entries: NDArray[np.uint8], offsets: Any, lists: Any, ranks: Any, codes: Any, rows: Any) -> None:
        """A list holds all its codes and then all its rows."""
        starts, sizes = offsets[lists] * entries.shape[1], offsets[lists + 1] - offsets[lists]
        ids = rows.astype("<i8").view(np.uint8).reshape(-1, _ID_BYTES)
        for values, at in ((codes, starts), (ids, starts + sizes * self.code_bytes)):
            width = values.shape[1]
            windows = np.lib.stride_tricks.sliding_window_view(entries.reshape(-1), width, writeable=True)
            windows[at + ranks * width] = values

    def attach(self, entries: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        """FAISS gets the mapped file itself, and so parses nothing."""
        faiss, none = load_faiss(), np.zeros(0, np.int64)
        self._entries, self._offsets, (mapped,) = entries, offsets, readable(none, none, entries)
        lists = faiss.OnDiskInvertedLists(len(offsets) - 1, self.code_bytes, "")
        sizes = np.diff(offsets).astype(np.uint64)
        lists.set_all_lists_sizes(faiss.swig_ptr(sizes))
        lists.read_only, lists.prefetch_nthread, lists.ptr = (
            True,
            0,
            faiss.cast_integer_to_uint8_ptr(mapped.ctypes.data),
        )
        weakref.finalize(self, setattr, lists, "ptr", None)  # or it would unmap what numpy owns
        self._index.replace_invlists(lists, False)
        self._index.ntotal = len(entries)

    def usual_probes(self) -> int:
        count = len(self._offsets) - 1
        return max(_FEWEST_PROBES, count // 256, math.ceil(count * _FEWEST_VECTORS / len(self._entries)))

    def search(self, queries: Vectors, count: int, probes: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each vector, the rows of about its `count` best vectors and their rough scores. -1 fills up."""
        faiss, floats = load_faiss(), queries.values * queries.scales[:, None]
        chosen = nearest_rows(queries, self._centres, min(probes or self.usual_probes(), len(self._offsets) - 1))
        distinct = np.unique(chosen)
        readable(self._offsets[distinct], self._offsets[distinct + 1], self._entries)
        settings, count = faiss.IVFRaBitQSearchParameters(), min(count, len(self._entries))
        settings.nprobe, settings.qb = chosen.shape[1], 4
        scores, rows = np.empty((len(floats), count), np.float32), np.empty((len(floats), count), np.int64)
        unused = np.zeros(chosen.shape, np.float32)
        pointers = map(faiss.swig_ptr, (chosen, unused, scores, rows))
        self._index.search_preassigned_c(len(floats), faiss.swig_ptr(floats), count, *pointers, False, settings)
        return rows, scores
