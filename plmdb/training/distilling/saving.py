"""Write a student's layers as a model's folder, and turn its heads into a calibration's."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from plmdb.encoders.checkpoints import as_config, quantised
from plmdb.models.calibration import Heads
from plmdb.models.heads import CodeHead
from plmdb.training.distilling.student import Student


def save_layers(student: Student, folder: Path) -> None:
    """The matrices are stored as int8, as the kernels run them, so that a student fits into the package."""
    tensors: dict[str, NDArray[Any]] = {"embeddings.word_embeddings.weight": student.tables["tokens"]}
    for name, tensor in (student.body | student.fixed).items():
        values = tensor.detach().cpu().numpy()
        tensors |= quantised(name, values) if values.ndim == 2 else {name: values}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(as_config(student.shape), indent=2) + "\n")


def heads_of(student: Student, teacher: Heads) -> Heads:
    own = {name: np.ascontiguousarray(tensor.detach().cpu().numpy()) for name, tensor in student.heads.items()}
    vectors = replace(teacher.vectors, centre=own["whitened_centre"], projection=own["whitened"])
    return Heads(CodeHead(own["codes"], own["code_bias"]), vectors, teacher.scoring)
