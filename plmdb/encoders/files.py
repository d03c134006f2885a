"""Where a model's files are, and which weights they hold."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from plmdb.encoders.checkpoints import read_config, read_esm
from plmdb.encoders.hub import WEIGHT_FILES, model_folder
from plmdb.errors import PlmdbError
from plmdb.storage.digests import file_digest, fingerprint

PACKAGED = "package:"  # begins the source of a model whose folder is in PACKAGED_WEIGHTS
PACKAGED_WEIGHTS = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Model:
    """Names a network's weights. The digests are empty until the weights have been seen."""

    name: str
    source: str  # a Hugging Face id, an absolute path, or PACKAGED and a name
    revision: str = ""  # the commit on Hugging Face
    weights: str = ""  # the digest of its layers
    inputs: str = ""  # the digest of its input embeddings

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()


def locate(model: Model) -> Path:
    """The model's folder or file, downloaded if need be."""
    if model.source.startswith(PACKAGED):
        return PACKAGED_WEIGHTS / Path(model.source.removeprefix(PACKAGED)).name
    if not model.is_local:
        return model_folder(model.source, model.revision or None)
    if not Path(model.source).exists():
        raise PlmdbError(f"{model.source}: the model is no longer there; give its new place with --model")
    return Path(model.source)


def is_t5(path: Path) -> bool:
    return path.is_dir() and read_config(path).get("model_type") == "t5"


def weight_digests(path: Path) -> tuple[str, str]:
    """Of the layers, and of the input embeddings."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return _digests(path, tuple((file.stat().st_size, file.stat().st_ctime_ns) for file in files))


@cache  # a command looks its model up several times
def _digests(path: Path, _versions: tuple[tuple[int, int], ...]) -> tuple[str, str]:
    if is_t5(path):
        whole = fingerprint([file_digest(file) for pattern in WEIGHT_FILES for file in sorted(path.glob(pattern))])
        return whole, whole
    checkpoint = read_esm(path)
    return checkpoint.layers_digest(), checkpoint.inputs_digest()
