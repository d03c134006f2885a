"""Get models from Hugging Face. One that is cached needs no network."""

import fnmatch
import logging
import os
from pathlib import Path

from plmdb.cache import cache_path, can_write
from plmdb.errors import PlmdbError, require

log = logging.getLogger(__name__)

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # the first is preferred
TIMEOUT_SECONDS = 30
_CONFIG, _T5_TOKENISER = "config.json", "spiece.model"


def _cached(source: str, revision: str | None, cache: Path) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(source, _CONFIG, cache, revision) if os.access(cache, os.R_OK) else None
    is_whole = isinstance(config, str) and any(any(Path(config).parent.glob(pattern)) for pattern in WEIGHT_FILES)
    return Path(str(config)).parent if is_whole else None


def _needed_files(source: str, listed: list[str]) -> list[str]:
    """The configuration comes last, so that it marks a whole download."""
    safe, pickled = (fnmatch.filter(listed, pattern) for pattern in WEIGHT_FILES)
    if not (safe or pickled):
        raise PlmdbError(
            f"{source}: holds neither model.safetensors nor pytorch_model.bin; give an ESM or ProtT5 model"
        )
    if _T5_TOKENISER in listed:
        require("transformers", "torch")
    if not safe:
        require("torch", "torch")
    others = fnmatch.filter(listed, "*.index.json") + fnmatch.filter(listed, _T5_TOKENISER)
    return [*others, *(safe or pickled), _CONFIG]


def _download(source: str, revision: str | None, cache: Path) -> Path:
    """File by file, because `snapshot_download` lists them with no time-out."""
    from huggingface_hub import hf_hub_download, model_info

    listed = model_info(source, revision=revision, timeout=TIMEOUT_SECONDS).siblings or []
    names = _needed_files(source, [file.rfilename for file in listed])
    log.info("Fetching %s from Hugging Face", source)
    *_, config = [hf_hub_download(source, name, revision=revision, cache_dir=cache) for name in names]
    return Path(config).parent


def model_folder(source: str, revision: str | None) -> Path:
    import httpx2
    from huggingface_hub import constants, errors

    cache = Path(constants.HF_HUB_CACHE)
    try:
        if not (can_write(cache) or _cached(source, revision, cache)):
            cache = cache_path("models")
            os.environ.setdefault("HF_XET_CACHE", str(cache / "xet"))  # its downloader writes there too
        return _cached(source, revision, cache) or _download(source, revision, cache)
    except (OSError, httpx2.HTTPError, errors.HFValidationError) as error:
        raise PlmdbError(
            f"{source}: cannot get this model from Hugging Face into {cache} ({type(error).__name__}); "
            "check the name, the network and the disk, or give its folder with --model"
        ) from error
