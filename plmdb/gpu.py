"""What happens when a GPU fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from plmdb.errors import PlmdbError

log = logging.getLogger(__name__)


class GpuError(PlmdbError):
    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"the GPU cannot be used ({self.cause}); use --gpu 0"


@contextmanager
def gpu_errors() -> Iterator[None]:
    """torch reports a full GPU, and one that it has no kernels for, as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise GpuError(str(error).partition("\n")[0].partition(". ")[0]) from error


def fall_back(error: GpuError, gpu: bool | None) -> None:
    """Say that the CPU takes over, unless the user insisted on the GPU."""
    if gpu:
        raise error
    log.warning("The GPU cannot be used (%s), so the CPU goes on, which is slower", error.cause)
