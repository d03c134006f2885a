"""The keywords that the public functions share, in a form that type checkers and `help()` can read."""

import inspect
import typing
from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict, TypeVar, cast

from plmdb.memory import Size
from plmdb.options import (
    DEFAULTS,
    CandidateSource,
    Combination,
    CoverageMode,
    GeneCaller,
    LoadMode,
    Mode,
    Precision,
    Representation,
    ScoringName,
    Similarity,
    StrPath,
    TranslationTable,
)

Function = TypeVar("Function", bound=Callable[..., Any])


class ThreadKeywords(TypedDict, total=False):
    threads: int | None


class ResourceKeywords(ThreadKeywords, total=False):
    split_memory_limit: Size


class ClusterKeywords(TypedDict, total=False):
    scheduler: str | None
    shard: str | None


class LayerKeywords(TypedDict, total=False):
    """They choose among a database's embeddings."""

    preset: str | None
    model: str | None
    representation: Representation | None


class EmbeddingKeywords(LayerKeywords, ResourceKeywords, total=False):
    query_model: str | None
    precision: Precision
    db_load_mode: LoadMode
    gpu: bool | None
    representatives: bool | None


class SimilarityKeywords(TypedDict, total=False):
    similarity: Similarity | None
    predictor: StrPath | None


class PrefilterKeywords(EmbeddingKeywords, SimilarityKeywords, total=False):
    candidates: CandidateSource
    max_seqs: int | None
    sensitivity: float
    probes: int | None


class PredictKeywords(EmbeddingKeywords, SimilarityKeywords, total=False):
    min_similarity: float | None


class AlignKeywords(EmbeddingKeywords, total=False):
    scoring: ScoringName | None
    align_model: str | None
    mode: Mode
    evalue: float | None
    db_size: int | None
    coverage: float
    cov_mode: CoverageMode
    min_seq_id: float
    min_aln_len: int
    max_accept: int | None
    alt_ali: int
    greedy_best_hits: bool


class SearcherKeywords(PrefilterKeywords, PredictKeywords, AlignKeywords, total=False):
    num_iterations: int
    mmseqs_hits: StrPath | None
    combine: Combination
    combine_evalue: float


class SearchKeywords(SearcherKeywords, ClusterKeywords, total=False):
    pass


class GeneKeywords(TypedDict, total=False):
    translation_table: TranslationTable | None
    gene_caller: GeneCaller | None


class AnnotateKeywords(SearcherKeywords, GeneKeywords, total=False):
    attributes: StrPath | None


class EasyKeywords(AnnotateKeywords, total=False):
    msa: bool | None
    format_output: str | None
    format_mode: int | str | None
    dialect: str | None


class EmbeddbKeywords(EmbeddingKeywords, ClusterKeywords, total=False):
    pass


class PfamKeywords(ResourceKeywords, ClusterKeywords, total=False):
    pass


class IndexKeywords(LayerKeywords, ResourceKeywords, total=False):
    pass


class LinclustKeywords(ResourceKeywords, total=False):
    """None stands for the command's own default."""

    min_seq_id: float | None
    coverage: float | None
    cov_mode: CoverageMode | None


class EasyLinclustKeywords(LinclustKeywords, GeneKeywords, total=False):
    dialect: str | None


class FamilyKeywords(LinclustKeywords, LayerKeywords, total=False):
    query_model: str | None
    precision: Precision
    gpu: bool | None
    max_seqs: int | None
    sensitivity: float
    evalue: float | None
    num_iterations: int


class EasyFamilyKeywords(FamilyKeywords, GeneKeywords, total=False):
    dialect: str | None


def spelled_out(function: Function) -> Function:
    """Give a function that takes `**keywords: Unpack[...]` the signature that lists them, and hold callers to it."""
    signature = inspect.signature(function)
    *named, gathered = signature.parameters.values()
    (declared,) = typing.get_args(gathered.annotation)
    keywords = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if type(None) in typing.get_args(annotation) else DEFAULTS[name],
            annotation=annotation,
        )
        for name, annotation in declared.__annotations__.items()
    ]
    signature = signature.replace(parameters=[*named, *keywords])

    @wraps(function)
    def checked(*arguments: Any, **given: Any) -> Any:
        signature.bind(*arguments, **given)
        return function(*arguments, **given)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return cast(Function, checked)
