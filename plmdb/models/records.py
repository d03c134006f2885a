"""Nested dataclasses of arrays and plain values as safetensors, with dotted names."""

import dataclasses
import types
import typing
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from plmdb.errors import PlmdbError

Record = TypeVar("Record")


def _flatten(record: Any, prefix: str = "") -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for field in dataclasses.fields(record):
        name, value = prefix + field.name, getattr(record, field.name)
        if value is None:
            continue
        if dataclasses.is_dataclass(value):
            tensors |= _flatten(value, f"{name}.")
        else:
            tensors[name] = np.array(
                np.frombuffer(value.encode(), np.uint8) if isinstance(value, str) else value, order="C"
            )
    return tensors


def _build(kind: Any, tensors: dict[str, Any], name: str) -> Any:
    if isinstance(kind, types.UnionType):  # with None
        kind = typing.get_args(kind)[0]
    if dataclasses.is_dataclass(kind):
        hints, values = typing.get_type_hints(kind), {}
        for field in dataclasses.fields(kind):
            dotted = f"{name}.{field.name}".lstrip(".")
            if field.default is dataclasses.MISSING or any(f"{key}.".startswith(f"{dotted}.") for key in tensors):
                values[field.name] = _build(hints[field.name], tensors, dotted)
        return kind(**values)  # type: ignore[operator]
    if kind is str:
        return tensors[name].tobytes().decode()
    if not np.isfinite(tensors[name]).all():
        raise ValueError(f"{name} is not finite")
    return kind(tensors[name]) if kind in (int, float) else tensors[name]


def to_bytes(record: Any) -> bytes:
    return save(_flatten(record))


def from_bytes(kind: type[Record], data: bytes, where: object) -> Record:
    try:
        record: Record = _build(kind, load(data), "")
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise PlmdbError(f"{where}: damaged, or not a plmdb {kind.__name__} file ({error})") from error
    return record
