"""ESM weights in the form that the int8 kernels take, packed once and then mapped from a cache."""

import itertools
import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.cache import cache_path
from plmdb.encoders.checkpoints import EsmCheckpoint, EsmShape
from plmdb.errors import PlmdbError
from plmdb.kernels.linear import Linear, pack_linear
from plmdb.kernels.transformer import Layer
from plmdb.storage.atomic import named_disk_errors, replacing
from plmdb.storage.digests import fingerprint

log = logging.getLogger(__name__)

_PACKING = 1  # raise when `pack_linear` changes, so that stale caches are not read
_TABLES = {
    "tokens": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "norm_before.weight": "embeddings.layer_norm.weight",
    "norm_before.bias": "embeddings.layer_norm.bias",
    "norm_after.weight": "encoder.emb_layer_norm_after.weight",
    "norm_after.bias": "encoder.emb_layer_norm_after.bias",
}
_LINEARS = {
    "qkv": (["attention.self.query", "attention.self.key", "attention.self.value"], "attention.LayerNorm"),
    "output": (["attention.output.dense"], None),
    "up": (["intermediate.dense"], "LayerNorm"),
    "down": (["output.dense"], None),
}


Tables = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class PackedEsm:
    shape: EsmShape
    tables: Tables
    layers: list[Layer]


def _pack_layer(checkpoint: EsmCheckpoint, index: int) -> dict[str, NDArray[Any]]:
    def tensor(name: str, *shape: int) -> NDArray[np.float32]:
        """The kernels' memory is sized by the configuration, so the weights must agree with it."""
        key = f"encoder.layer.{index}.{name}"
        if key not in checkpoint.names or (values := checkpoint.tensor(key)).shape != shape:
            raise PlmdbError(f"the model's {key} does not fit its configuration; download it again")
        return values

    width, inner = checkpoint.shape.width, checkpoint.shape.inner_width
    arrays: dict[str, NDArray[Any]] = {}
    for name, (parts, norm) in _LINEARS.items():
        rows, columns = inner if name == "up" else width, inner if name == "down" else width
        packed = pack_linear(
            np.concatenate([tensor(f"{part}.weight", rows, columns) for part in parts]),
            np.concatenate([tensor(f"{part}.bias", rows) for part in parts]),
            (tensor(f"{norm}.weight", width), tensor(f"{norm}.bias", width)) if norm else None,
        )
        arrays |= {f"{name}.{field}": array for field, array in packed._asdict().items()}
    return arrays


def _record(arrays: dict[str, NDArray[Any]]) -> NDArray[Any]:
    return np.array(tuple(arrays.values()), [(name, a.dtype, a.shape) for name, a in arrays.items()])


def input_tables(checkpoint: EsmCheckpoint) -> Tables:
    return {name: checkpoint.tensor(key) for name, key in _TABLES.items() if key in checkpoint.names}


def cache_folder(weights: str, inputs: str) -> Path:
    return cache_path(f"weights-{_PACKING}-{fingerprint(weights, inputs)}")


def _save(path: Path, shape: tuple[int, ...], records: Iterator[NDArray[Any]]) -> None:
    """As a .npy file. `np.save` would need all records in memory, and hides why a write failed."""
    first = next(records)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(first) | {"shape": shape})
        file.writelines(record.tobytes() for record in itertools.chain([first], records))


def pack(checkpoint: EsmCheckpoint, folder: Path) -> None:
    log.info("Packing the model's weights into %s; later runs skip this", folder.parent)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with replacing(folder, durable=True) as scratch, named_disk_errors(folder.parent, "or set PLMDB_CACHE"):
            scratch.mkdir()
            _save(scratch / "tables.npy", (), iter([_record(input_tables(checkpoint))]))
            layers = range(checkpoint.shape.depth)
            _save(scratch / "layers.npy", (len(layers),), (_record(_pack_layer(checkpoint, i)) for i in layers))
            (scratch / "shape.json").write_text(json.dumps(asdict(checkpoint.shape)))
    except (OSError, PlmdbError):
        if not folder.exists():  # otherwise another process was quicker
            raise


def read_packed(folder: Path) -> PackedEsm:
    try:
        tables = np.load(folder / "tables.npy")
        records = np.asarray(np.load(folder / "layers.npy", mmap_mode="r"))
        shape = EsmShape(**json.loads((folder / "shape.json").read_text()))
    except (ValueError, FileNotFoundError, EOFError) as error:
        raise PlmdbError(f"{folder}: the packed weights are damaged; delete this folder") from error
    layers = [
        Layer(*(Linear(*(records[f"{name}.{field}"][i] for field in Linear._fields)) for name in Layer._fields))
        for i in range(len(records))
    ]
    return PackedEsm(shape, {name: tables[name] for name in tables.dtype.names}, layers)
