"""Keep compiled kernels in plmdb's cache.

Numba's cache notices changes only in a kernel's file, not in those that it calls. It also numbers its entries in an
index, so processes that compile at the same time can give one signature another's code. Here each entry is a file
whose name follows from everything that decides its content.
"""

import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import xxhash
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from plmdb.cache import cache_path

_CHECKSUM_BYTES = 16
# Read with the kernels, so that an upgrade during a run cannot file the old code under the new name.
_SOURCES = [xxhash.xxh3_128_hexdigest(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("*.py"))]


def _digest(*parts: Any) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())


class KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        function, cpu = self._function, codegen.magic_tuple()
        folder = _digest(_SOURCES, cpu, numba.__version__, llvmlite.__version__, sys.implementation.cache_tag)
        captured = [dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        variant = _digest(function.__module__, function.__code__.co_firstlineno, list(map(str, signature)), captured)
        return cache_path(f"kernels-{folder}", f"{function.__name__}-{variant}")

    def load_overload(self, signature: Any, context: Any) -> Any:
        """None has the kernel compiled."""
        context.refresh()
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, compiled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        is_whole = checksum == xxhash.xxh3_128_digest(compiled)
        return CompileResult._rebuild(context, *pickle.loads(compiled)) if is_whole else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses of this process
            return
        compiled = dumps(result._reduce())
        with suppress(OSError):  # a full cache costs only time
            path = self._path(signature, result.codegen)
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch = path.with_name(f".{secrets.token_hex(8)}")
            try:
                scratch.write_bytes(xxhash.xxh3_128_digest(compiled) + compiled)
                scratch.replace(path)
            finally:
                scratch.unlink(missing_ok=True)
