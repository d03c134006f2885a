from collections.abc import Iterator
from typing import Any

from plmdb.db.attributes import Attributes
from plmdb.db.coordinates import Coordinates
from plmdb.db.domains import Domains
from plmdb.db.embeddings import Embedding
from plmdb.db.index import Index
from plmdb.db.kinds import open_all
from plmdb.db.results import Result
from plmdb.db.segments import Segments
from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.storage.layer import Layer
from plmdb.writers.files import write_bytes


def _facts(layer: Layer, opened: Any, present: dict[str, Any]) -> Iterator[tuple[str, object]]:
    manifest, sequences = layer.manifest, present.get("sequences")
    yield "bytes", layer.nbytes
    yield "format version", manifest["version"]
    if manifest.get("sequences") and sequences:
        is_current = manifest["sequences"] in (sequences.layer.fingerprint, sequences.content)
        if isinstance(opened, Index):
            is_current &= any(isinstance(other, Embedding) and opened.belongs_to(other) for other in present.values())
        yield "up to date", "yes" if is_current else "no"
    match opened:
        case Segments():
            yield "representatives", opened.representatives
        case Sequences():
            yield "proteins", len(opened)
            yield "residues", len(opened.residues)
            yield "made from", ", ".join(opened.source_names)
            yield "keys", "MMseqs2's" if "keys" in layer.arrays else "rows"
        case Domains():
            yield "domains", len(layer["label"])
            yield "made from", ", ".join(manifest["sources"])
        case Attributes():
            yield "columns", ", ".join(opened.names)
        case Coordinates():
            yield "residues", len(layer["calpha"])
        case Result():
            yield "hits", len(layer["target"])
            yield "made by", opened.step
            yield from ((side, facts["name"]) for side, facts in opened.sides.items())
        case Embedding(encoder=encoder):
            yield "proteins", opened.segments.proteins if opened.segments else opened.proteins
            if opened.segments:
                yield "representatives", opened.segments.representatives
                yield "embedded residues", len(opened.segments.residues)
            yield "model", f"{encoder.model.source} {encoder.model.revision}".strip()
            yield "precision", "imported" if manifest["imported"] else manifest["precision"]
            yield "calibration", encoder.calibration.provenance if encoder.is_calibrated else "none"
            yield "residue codes", "yes" if opened.has_codes else "no"
        case Index():
            yield "kind", opened.kind


def dbinfo(database: StrPath) -> None:
    """Print each layer's size and provenance."""
    layers = list(open_all(database))
    present = {layer.name: opened for layer, opened in layers}
    with write_bytes("-") as file:
        for layer, opened in layers:
            lines = (f"{layer.name}\t{fact}\t{value}\n" for fact, value in _facts(layer, opened, present))
            file.writelines(line.encode(errors="replace") for line in lines)
