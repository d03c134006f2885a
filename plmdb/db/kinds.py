"""Open any layer as its own kind, which holds it to that kind's rules."""

from collections.abc import Callable, Iterator
from typing import Any

from plmdb.db.attributes import Attributes
from plmdb.db.coordinates import Coordinates
from plmdb.db.domains import Domains
from plmdb.db.embeddings import Embedding
from plmdb.db.index import Index
from plmdb.db.results import Result
from plmdb.db.segments import Segments
from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.storage.layer import LAYER_NAME, Layer, open_layer, own_layers

_READERS: dict[str, Callable[[Layer], Any]] = {
    "sequences": Sequences.of,
    "embedding": Embedding.of,
    "candidates": Embedding.of,
    "segments": Segments,
    "index": Index,
    "domains": Domains,
    "attributes": Attributes,
    "alignments": Attributes,
    "coordinates": Coordinates,
    "families": Embedding.of,
    "result": Result,
    "exported": lambda layer: None,
}


def open_all(database: StrPath) -> Iterator[tuple[Layer, Any]]:
    """The sequences come first."""
    for name in own_layers(database):
        layer, match = open_layer(database, name), LAYER_NAME.fullmatch(name)
        assert match
        yield layer, _READERS[match[3] or match[2]](layer)
