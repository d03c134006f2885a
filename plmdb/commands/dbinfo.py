from collections.abc import Iterator

from plmdb.db.embeddings import Embedding
from plmdb.db.layer import Layer, StrPath, open_layer, own_layers
from plmdb.exchange.streams import to_bytes, write_bytes


def _facts(layer: Layer, sequences: Layer | None) -> Iterator[tuple[str, object]]:
    manifest = layer.manifest
    yield "bytes", sum(array.nbytes for array in layer.arrays.values())
    yield "format version", manifest["version"]
    if "sequences" in manifest and sequences:
        yield (
            "up to date",
            "yes" if manifest["sequences"] in (sequences.fingerprint, sequences.manifest["content"]) else "no",
        )
    if layer.name == "sequences":
        yield "proteins", len(layer["digests"])
        yield "residues", len(layer["residues"])
        yield "made from", ", ".join(source["name"] for source in manifest["sources"])
        yield "keys", "MMseqs2's" if "keys" in layer.arrays else "rows"
    elif layer.name == "domains":
        yield "domains", len(layer["label"])
        yield "made from", ", ".join(manifest["sources"])
    elif layer.name == "result":
        yield "hits", len(layer["target"])
        yield "made by", manifest["step"]
        yield from ((side, manifest[side]["name"]) for side in ("query", "target"))
    elif "model" in manifest:
        recipe = Embedding(layer).recipe
        yield "model", f"{recipe.model.source} {recipe.model.revision}".strip()
        yield "precision", "imported" if manifest["imported"] else manifest["precision"]
        yield "calibration", recipe.calibration.provenance if recipe.calibration_file else "none"


def dbinfo(database: StrPath) -> None:
    """Print each layer's size and provenance."""
    layers = {name: open_layer(database, name) for name in own_layers(database)}
    with write_bytes("-") as file:
        for name, layer in layers.items():
            file.writelines(
                to_bytes(f"{name}\t{fact}\t{value}\n") for fact, value in _facts(layer, layers.get("sequences"))
            )
