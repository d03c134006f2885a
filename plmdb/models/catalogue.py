"""Which model a name stands for, and where its files are."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from plmdb.db.layer import file_digest, fingerprint
from plmdb.errors import PlmdbError
from plmdb.models.checkpoints import read_config, read_esm

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    name: str
    source: str  # a Hugging Face id, or an absolute path
    revision: str = ""  # the commit on Hugging Face
    weights: str = ""  # their digest; empty until they have been seen

    def same_as(self, other: "Model") -> bool:
        return self.weights == other.weights if self.weights and other.weights else self.name == other.name


_NAMED = [
    Model(
        "esm2-8m",
        "facebook/esm2_t6_8M_UR50D",
        "c731040fcd8d73dceaa04b0a8e6329b345b0f5df",
        "18da04f7c20e9e5def6c86ea8bc41fcd",
    ),
    Model(
        "esm2-35m",
        "facebook/esm2_t12_35M_UR50D",
        "6fbf070e65b0b7291e7bbcd451118c216cff79d8",
        "2d7a4b83798cc62942c376372f55ff6d",
    ),
    Model(
        "esm2-150m",
        "facebook/esm2_t30_150M_UR50D",
        "a695f6045e2e32885fa60af20c13cb35398ce30c",
        "816981498e4c9db667658af3427cab90",
    ),
    Model(
        "esm2-650m",
        "facebook/esm2_t33_650M_UR50D",
        "08e4846e537177426273712802403f7ba8261b6c",
        "2347f843dc60a7e00da1b03b0eb469ce",
    ),
    Model("esm1b", "facebook/esm1b_t33_650M_UR50S"),
    Model("prott5", "Rostlab/prot_t5_xl_half_uniref50-enc"),
]
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
NAMED_MODELS = {model.name: model for model in _NAMED}


def _download(model: Model) -> Path:
    import httpx2
    from huggingface_hub import errors, snapshot_download

    with suppress(OSError, errors.HFValidationError):
        patterns = ["config.json", _WEIGHT_FILES[0]]
        folder = Path(
            snapshot_download(
                model.source, revision=model.revision or None, allow_patterns=patterns, local_files_only=True
            )
        )
        if any(folder.glob(_WEIGHT_FILES[0])):
            return folder
    log.info("Fetching %s from Hugging Face", model.source)
    for weights in _WEIGHT_FILES:
        patterns = ["*.json", "spiece.model", weights]
        try:
            folder = Path(snapshot_download(model.source, revision=model.revision or None, allow_patterns=patterns))
        except (OSError, httpx2.HTTPError, errors.HFValidationError) as error:
            raise PlmdbError(
                f"{model.source}: cannot get this model from Hugging Face ({type(error).__name__}); "
                "check the name and the network, or give its folder with --model"
            ) from error
        if any(folder.glob(weights)):
            break
    return folder


def locate(model: Model) -> Path:
    """The model's folder or file, downloaded if need be."""
    if not Path(model.source).is_absolute():
        return _download(model)
    if not Path(model.source).exists():
        raise PlmdbError(f"{model.source}: the model is no longer there; give its new place with --model")
    return Path(model.source)


def is_t5(path: Path) -> bool:
    return path.is_dir() and read_config(path).get("model_type") == "t5"


def weights_digest(path: Path) -> str:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return _digest(path, tuple((file.stat().st_size, file.stat().st_ctime_ns) for file in files))


@cache  # a command looks its model up several times
def _digest(path: Path, _versions: tuple[tuple[int, int], ...]) -> str:
    if not is_t5(path):
        return read_esm(path).digest()
    return fingerprint([file_digest(file) for pattern in _WEIGHT_FILES for file in sorted(path.glob(pattern))])


def identified(model: Model) -> Model:
    """The model with its digest and revision. A copy of a named model takes that name."""
    if model.weights:
        return model
    path = locate(model)
    weights = weights_digest(path)
    name = next((named.name for named in _NAMED if named.weights == weights), model.name)
    return replace(model, name=name, weights=weights, revision="" if str(path) == model.source else path.name)


def find_model(text: str) -> Model:
    """The model that `--model` names. Nothing is downloaded."""
    for model in _NAMED:
        if text.lower() in (model.name, model.source.lower()):
            return model
    path = Path(text).expanduser()
    name = re.sub(r"\W+", "-", path.resolve().name.removesuffix(".pt").lower(), flags=re.ASCII).strip("-") or "model"
    if path.exists():
        return identified(Model(name, str(path.resolve())))
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) or text.endswith(".pt"):
        raise PlmdbError(
            f"{text}: no such model; use {', '.join(NAMED_MODELS)}, a Hugging Face id, a folder or a fair-esm .pt file"
        )
    return Model(name, text)
