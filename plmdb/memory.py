"""What --split-memory-limit allows. It bounds plmdb's own memory; mapped files are the system's cache."""

import re

from plmdb.errors import UsageError

Size = int | str | None  # bytes, or text such as 800M; 0 and None set no limit
_PROCESS = 160 * 2**20  # Python, its libraries and the kernels
_THREAD = 96 * 2**20
_UNITS = {"B": 0, "K": 10, "M": 20, "G": 30, "T": 40, "": 20}  # as in MMseqs2, a bare number counts megabytes


def parse_size(size: Size) -> int:
    if not isinstance(size, str):
        return size or 0
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])I?B?|(B)|)", size.strip().upper())):
        raise UsageError(f"--split-memory-limit is {size!r}, but must be a size such as 800M or 10G")
    return int(float(match[1]) * 2 ** _UNITS[match[2] or match[3] or ""])


def threads_within(limit: Size, threads: int, shared: int = 0, each: int = 0) -> int:
    """As many of the threads as fit, if the work needs `shared` bytes, and `each` more than usual on every thread."""
    limit = parse_size(limit)
    fitting = (limit - _PROCESS - shared) // (_THREAD + each) if limit else threads
    if fitting < 1:
        least = -(-(_PROCESS + shared + _THREAD + each) // 2**20)
        raise UsageError(f"--split-memory-limit is {limit >> 20}M, but this work needs at least {least}M")
    return min(threads, fitting)


def bytes_within(limit: Size, wanted: int) -> int:
    """As much of `wanted` as one thread can have."""
    return min(wanted, parse_size(limit) - _PROCESS - _THREAD // 2) if parse_size(limit) else wanted
