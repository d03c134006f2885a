"""The user's cache folder, for what can be made again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_path(*names: str) -> Path:
    return Path(os.environ.get("PLMDB_CACHE") or user_cache_path("plmdb"), *names)
