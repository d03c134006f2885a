"""The options of each stage, their defaults, and the presets. Imports nothing heavy: --help reads it.

docs/reference.md says what each option means. None lets the databases decide.
"""

import math
import os
import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from plmdb.errors import UsageError
from plmdb.memory import Size
from plmdb.parallel import Workers

DEFAULT_MODEL = "esm2-150m"
TRAINING_STEPS = 700
STUDENT_START, DISTILLED_RESIDUES, DISTILLING_RATE = "esm2-35m", 4_500_000, 1e-4
SERVER_HOST, SERVER_PORT = "127.0.0.1", 8000
SERVED_PRESETS = ("default", "sensitive", "medium", "light", "fast")
FULL_SENSITIVITY = 7.5
USUAL_NEIGHBOURS = 300
NEAR_IDENTITY, NEAR_COVERAGE = 0.3, 0.8  # of a member, with its representative
FAMILY_COVERAGE = 0.8
DEFAULT_COLUMNS = "query,target,pident,alnlen,mismatch,gapopen,qstart,qend,tstart,tend,evalue,bits"
FORMAT_MODES = ("0", "2", "3", "4", "commented", "pairs", "a3m", "fasta", "best")
_OF_EACH_SIDE = (
    "len",
    "cov",
    "header",
    "seq",
    "aln",
    "set",
    "setid",
    "frame",
    "orfstart",
    "orfend",
    "pfam",
    "product",
    "contig",
    "strand",
    "genestart",
    "geneend",
    "locus",
)
STRUCTURE_COLUMNS = ("alntmscore", "qtmscore", "ttmscore", "rmsd", "lddt")
COLUMNS = (
    *DEFAULT_COLUMNS.split(","),
    *(
        "similarity",
        "predtm",
        "prefscore",
        "prob",
        "fident",
        "nident",
        "ppos",
        "raw",
        "cigar",
        "taxid",
        "taxname",
        "empty",
    ),
    *STRUCTURE_COLUMNS,
    *("gaps", "positive", "ppositive", "qcovhsp", "description"),
    *(side + what for what in _OF_EACH_SIDE for side in "qt"),
)
# BLAST's names for them.
BLAST_COLUMNS = {
    **dict.fromkeys(["qseqid", "qacc", "qaccver"], "query"),
    **dict.fromkeys(["sseqid", "sacc", "saccver", "sallseqid"], "target"),
    **dict.fromkeys(["stitle", "salltitles"], "theader"),
    **dict.fromkeys(["staxid", "staxids"], "taxid"),
    **dict.fromkeys(["ssciname", "sscinames"], "taxname"),
    "qtitle": "qheader",
    "length": "alnlen",
    "bitscore": "bits",
    "score": "raw",
    "sstart": "tstart",
    "send": "tend",
    "slen": "tlen",
    "sseq": "taln",
}
BLAST_DEFAULT_COLUMNS = "qseqid,sseqid,pident,length,mismatch,gapopen,qstart,qend,sstart,send,evalue,bitscore"
AS_BLAST_MEANS_THEM = {"qseq": "qaln", "ppos": "ppositive"}  # names that MMseqs2 uses for something else

StrPath = str | os.PathLike[str]
Representation = Literal["calibrated", "mean"]
Precision = Literal["fast", "float32"]
CandidateSource = Literal["both", "vectors", "clan", "family", "all", "profile"]
Similarity = Literal["cosine", "euclidean", "plmsearch", "tmscore"]
ScoringName = Literal["codes", "profile", "blosum62", "plmalign", "tmalign"]
Mode = Literal["local", "global"]
CoverageMode = Literal[0, 1, 2, 3, 4, 5]
Combination = Literal["merge", "append"]
GeneCaller = Literal["single", "meta", "viral"]
TranslationTable = Literal[1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 15, 16, 21, 22, 23, 24, 25, 26, 29, 30, 32, 33]
LoadMode = Literal[0, 1, 2, 3]

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"candidates": "profile", "scoring": "profile"},
    "light": {"model": "student-6m"},
    "medium": {"model": "student-28m"},
    "sensitive": {"model": "esm2-650m", "num_iterations": 3},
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


def _between(low: float, high: float = math.inf, *, default: float | None) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class OptionGroup:
    """The options of one stage. They are checked when it is made."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """The defaults, changed by the keyword `preset`, changed by the other keywords of this group."""
        if (preset := keywords.get("preset")) not in (None, *PRESETS):
            raise UsageError(f"preset is {preset!r}, but must be one of {', '.join(PRESETS)}")
        values = PRESETS.get(preset or "", {}) | {name: value for name, value in keywords.items() if value is not None}
        return cls(**{option.name: values[option.name] for option in fields(cls) if option.name in values})

    def __post_init__(self) -> None:
        for option in fields(self):
            name, value = option.name, vars(self)[option.name]
            if value is None:
                continue
            if "range" in option.metadata:
                low, high = option.metadata["range"]
                if not low <= value <= high:
                    allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                    raise UsageError(f"{name} is {value}, but must be {allowed}")
            if choices(name) and value not in choices(name):
                raise UsageError(f"{name} is {value!r}, but must be one of {', '.join(map(str, choices(name)))}")


@dataclass(frozen=True)
class GeneOptions(OptionGroup):
    translation_table: TranslationTable | None = None
    gene_caller: GeneCaller | None = None


@dataclass(frozen=True)
class EmbeddingOptions(OptionGroup):
    model: str | None = None
    representation: Representation | None = None
    precision: Precision = "fast"
    representatives: bool | None = None
    query_model: str | None = None


@dataclass(frozen=True)
class PrefilterOptions(OptionGroup):
    candidates: CandidateSource = "both"
    max_seqs: int | None = _between(1, default=None)
    sensitivity: float = _between(1, FULL_SENSITIVITY, default=FULL_SENSITIVITY)
    probes: int | None = _between(0, default=None)

    @property
    def neighbours(self) -> int:
        return self.max_seqs or USUAL_NEIGHBOURS


@dataclass(frozen=True)
class PredictOptions(OptionGroup):
    similarity: Similarity | None = None
    predictor: StrPath | None = None
    min_similarity: float | None = None


@dataclass(frozen=True)
class AlignOptions(OptionGroup):
    scoring: ScoringName | None = None
    align_model: str | None = None
    mode: Mode = "local"
    evalue: float | None = _between(0, default=None)
    db_size: int | None = _between(1, 10**15, default=None)
    coverage: float = _between(0, 1, default=0.0)
    cov_mode: CoverageMode = 0
    min_seq_id: float = _between(0, 1, default=0.0)
    min_aln_len: int = _between(0, default=0)
    max_accept: int | None = _between(1, default=None)
    alt_ali: int = _between(0, 1000, default=0)
    greedy_best_hits: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scoring == "profile" and self.align_model:  # which is there to give codes
            object.__setattr__(self, "scoring", "codes")
        if self.alt_ali and (self.mode == "global" or self.scoring in ("plmalign", "tmalign")):
            raise UsageError("--alt-ali needs local alignment with --scoring codes, profile or blosum62")


@dataclass(frozen=True)
class WorkflowOptions(OptionGroup):
    num_iterations: int = _between(1, 20, default=1)
    mmseqs_hits: StrPath | None = None
    combine: Combination = "merge"
    combine_evalue: float = 0.1


@dataclass(frozen=True)
class Resources(OptionGroup):
    """Where and how the work runs. None of it changes a result."""

    db_load_mode: LoadMode = 0
    gpu: bool | None = None
    threads: int | None = _between(1, 4096, default=None)
    split_memory_limit: Size = None
    scheduler: str | None = None
    shard: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard:
            parse_shard(self.shard)
            if self.scheduler:
                raise UsageError("--shard is for job arrays, and --scheduler for Dask; give one of them")

    def workers(self) -> Workers:
        """A new pool. Dask gives a worker as many units as it has threads, so a unit takes one."""
        return Workers(self.threads or (1 if self.scheduler else None), self.split_memory_limit)

    def shared_path(self, path: StrPath) -> Path:
        """A cluster's workers run in other folders."""
        return Path(path).absolute() if self.scheduler else Path(path)


@dataclass(frozen=True)
class SearchOptions:
    """The groups of a whole search. A step is given only those that it needs."""

    embedding: EmbeddingOptions
    prefilter: PrefilterOptions
    predict: PredictOptions
    align: AlignOptions
    workflow: WorkflowOptions
    resources: Resources

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "SearchOptions":
        resources = Resources.of(keywords)
        files = {name: resources.shared_path(path) for name in FILE_OPTIONS if (path := keywords.get(name))}
        return cls(*(group.of({**keywords, **files}) for group in _GROUPS))  # type: ignore[arg-type]

    def that_decide_the_hits(self) -> dict[str, Any]:
        groups = self.embedding, self.prefilter, self.predict, self.align, self.workflow
        return {name: value for group in groups for name, value in vars(group).items()}

    def for_all_pairs(self) -> "SearchOptions":
        return replace(self, prefilter=PrefilterOptions(candidates="all"))


FILE_OPTIONS = ("predictor", "mmseqs_hits")
_GROUPS = EmbeddingOptions, PrefilterOptions, PredictOptions, AlignOptions, WorkflowOptions, Resources
_FIELDS = {option.name: option for group in (*_GROUPS, GeneOptions) for option in fields(group)}
DEFAULTS = {name: option.default for name, option in _FIELDS.items()}


def path_list(paths: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard is {text!r}, but must be I/N with I from 1 to N, such as 2/10")
    return int(match[1]), int(match[2])


def choices(name: str) -> tuple[Any, ...]:
    """The values that an option may take, if they can be listed."""
    hint = _FIELDS[name].type
    literals = [part for part in (hint, *typing.get_args(hint)) if typing.get_origin(part) is Literal]
    return typing.get_args(literals[0]) if literals else ()
