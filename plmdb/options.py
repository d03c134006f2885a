"""The options of a search, their defaults, and the presets. Imports nothing heavy: --help reads it."""

import math
import os
import re
import typing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from plmdb.errors import UsageError
from plmdb.memory import Size, threads_within

DEFAULT_MODEL = "esm2-150m"
TRAINING_STEPS = 700
FULL_SENSITIVITY = 7.5
DEFAULT_COLUMNS = "query,target,pident,alnlen,mismatch,gapopen,qstart,qend,tstart,tend,evalue,bits"
FORMAT_MODES = ("0", "2", "3", "4", "commented", "pairs", "a3m", "fasta", "best")
_OF_EACH_SIDE = ("len", "cov", "header", "seq", "aln", "set", "setid", "frame", "orfstart", "orfend")
COLUMNS = (
    *DEFAULT_COLUMNS.split(","),
    *("similarity", "predtm", "prefscore", "fident", "nident", "ppos", "raw", "cigar", "taxid", "taxname", "empty"),
    *(side + what for what in _OF_EACH_SIDE for side in "qt"),
)

Representation = Literal["calibrated", "mean"]
Precision = Literal["fast", "float32"]
Similarity = Literal["cosine", "euclidean", "plmsearch", "tmscore"]

PRESETS: dict[str, dict[str, Any]] = {
    "plmsearch": {
        "model": "esm1b",
        "representation": "mean",
        "candidates": "clan",
        "similarity": "plmsearch",
        "min_similarity": 0.3,
        "max_seqs": 10_000,
        "scoring": "plmalign",
        "mode": "global",
    },
    "knn": {
        "model": "prott5",
        "representation": "mean",
        "candidates": "vectors",
        "similarity": "cosine",
        "scoring": "blosum62",
        "evalue": 10_000.0,
    },
}
# These change no result.
HOW_IT_RUNS = ("db_load_mode", "gpu", "threads", "split_memory_limit", "scheduler", "shard")
_RANGES = {
    "max_seqs": (1, math.inf),
    "probes": (0, math.inf),
    "sensitivity": (1, FULL_SENSITIVITY),
    "evalue": (0, math.inf),
    "coverage": (0, 1),
    "min_seq_id": (0, 1),
    "max_accept": (1, math.inf),
    "alt_ali": (0, 1000),
    "num_iterations": (1, 20),
    "threads": (1, 4096),
}


@dataclass(frozen=True)
class Options:
    """docs/reference.md says what each one means. None lets the databases decide."""

    model: str | None = None
    representation: Representation | None = None
    precision: Precision = "fast"

    candidates: Literal["both", "vectors", "clan", "family", "all"] = "both"
    max_seqs: int = 300
    sensitivity: float = FULL_SENSITIVITY
    probes: int | None = None

    similarity: Similarity | None = None
    predictor: str | os.PathLike[str] | None = None
    min_similarity: float | None = None

    scoring: Literal["codes", "blosum62", "plmalign"] | None = None
    align_model: str | None = None
    mode: Literal["local", "global"] = "local"
    evalue: float = 0.01
    coverage: float = 0.0
    cov_mode: Literal[0, 1, 2, 3, 4, 5] = 0
    min_seq_id: float = 0.0
    max_accept: int | None = None
    alt_ali: int = 0
    num_iterations: int = 1

    mmseqs_hits: str | os.PathLike[str] | None = None
    combine: Literal["merge", "append"] = "merge"
    combine_evalue: float = 0.1

    db_load_mode: Literal[0, 1, 2, 3] = 0
    gpu: bool | None = None
    threads: int | None = None
    split_memory_limit: Size = None
    scheduler: str | None = None
    shard: str | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is None:
                continue
            if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
                low, high = _RANGES[name]
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise UsageError(f"{name} is {value}, but must be {allowed}")
            if choices(name) and value not in choices(name):
                raise UsageError(f"{name} is {value!r}, but must be one of {', '.join(map(str, choices(name)))}")
        if self.shard:
            parse_shard(self.shard)
            if self.scheduler:
                raise UsageError("--shard is for job arrays, and --scheduler for Dask; give one of them")

    def shared_path(self, path: str | os.PathLike[str]) -> Path:
        """A cluster's workers run in other folders."""
        return Path(path).absolute() if self.scheduler else Path(path)

    @classmethod
    def of(cls, preset: str | None = None, **given: Any) -> "Options":
        """The defaults, changed by the preset, changed by what is given."""
        if preset not in (None, *PRESETS):
            raise UsageError(f"preset is {preset!r}, but must be one of {', '.join(PRESETS)}")
        given = {name: value for name, value in given.items() if value is not None}
        options = cls(**PRESETS.get(preset or "", {}) | given)
        if options.scheduler:  # Dask gives a worker as many units as it has threads
            paths: dict[str, Any] = {
                name: options.shared_path(given[name]) for name in ("predictor", "mmseqs_hits") if name in given
            }
            paths |= {
                name: str(options.shared_path(given[name]))
                for name in ("model", "align_model")
                if name in given and os.path.exists(given[name])
            }
            options = replace(options, threads=options.threads or 1, **paths)
        if options.split_memory_limit:
            options = replace(options, threads=threads_within(options.split_memory_limit, options.threads))
        return options


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard is {text!r}, but must be I/N with I from 1 to N, such as 2/10")
    return int(match[1]), int(match[2])


def choices(name: str) -> tuple[Any, ...]:
    """The values that an option may take, if they can be listed."""
    hint = Options.__annotations__[name]
    literals = [part for part in (hint, *typing.get_args(hint)) if typing.get_origin(part) is Literal]
    return typing.get_args(literals[0]) if literals else ()
