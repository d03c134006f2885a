"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("plmdb")


def progress(description: str, total: float | None, unit: str, initial: float = 0) -> "tqdm[Any]":
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=f" {unit}",
        unit_scale=True,
        smoothing=0.02,
        delay=min(5 * interval, 10),
        mininterval=interval,
        maxinterval=60,
        disable=not log.isEnabledFor(logging.INFO),
    )


def duration(seconds: float) -> str:
    for name, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{int(seconds < 10 * size)}f} {name}"
    return f"{max(seconds, 1):.0f} s"
