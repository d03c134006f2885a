"""Names for values and for files, by their content."""

import hashlib
import json
import os
import secrets
from typing import Any

import xxhash

from plmdb.options import StrPath


def fingerprint(*parts: Any) -> str:
    """A name for whatever follows from these JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: StrPath) -> str:
    """A pipe can be read only once, so it gets a digest that matches nothing."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        return secrets.token_hex(16)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
