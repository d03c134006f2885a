"""The targets that are served, each with the presets that it can be searched with as it is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from plmdb.db.sequences import Sequences
from plmdb.embedding.plan import EmbeddingPlan, Holdings
from plmdb.errors import PlmdbError, UsageError
from plmdb.options import PRESETS, SERVED_PRESETS, SearchOptions
from plmdb.parallel import Workers
from plmdb.scoring.hits import Hits
from plmdb.searching.pipeline import Pipeline
from plmdb.searching.preparing import embed_queries, plan_search, prepare_target, warm_up
from plmdb.writers.table import Layout


@dataclass(frozen=True)
class Search:
    """One request's options on a loaded target."""

    plan: EmbeddingPlan
    pipeline: Pipeline
    layout: Layout

    def hits(self, queries: Sequences, workers: Workers) -> Iterator[Hits]:
        embedded = embed_queries(queries, self.plan, self.pipeline.options.resources.gpu, workers)
        return self.pipeline.search(embedded, range(len(queries)), workers, self.layout.scores)


class ServedTarget:
    def __init__(self, path: str, presets: Sequence[str], keywords: Mapping[str, Any], workers: Workers) -> None:
        """Without `presets`, it gets all that need no embedding of it."""
        self.holdings, self._keywords = Holdings.open(path), keywords
        self.pipelines: dict[str, Pipeline] = {}
        for preset in presets or filter(self._is_ready_for, SERVED_PRESETS):
            plan, options = self._planned(preset, {}, set())
            self.pipelines[preset] = prepare_target(plan, options, workers)
            warm_up(plan, self.pipelines[preset], workers)

    def _planned(self, preset: str, given: Mapping[str, Any], scores: set[str]) -> tuple[EmbeddingPlan, SearchOptions]:
        options = SearchOptions.of({**self._keywords, **given, "preset": preset if preset in PRESETS else None})
        return plan_search(None, self.holdings, options, "search", scores), options

    def _is_ready_for(self, preset: str) -> bool:
        if self._keywords.get("model") and "model" in PRESETS.get(preset, {}):
            return False
        with suppress(PlmdbError):
            self._planned(preset, {}, set())
            return True
        return False

    def search(self, preset: str | None, options: Mapping[str, Any], layout: Layout) -> Search:
        preset = preset or next(iter(self.pipelines))
        if preset not in self.pipelines:
            raise UsageError(f"preset must be one of {', '.join(self.pipelines)} for this target")
        plan, own = self._planned(preset, options, layout.scores)
        return Search(plan, replace(self.pipelines[preset], options=own), layout)


def load_targets(
    paths: Sequence[str], presets: Sequence[str], keywords: Mapping[str, Any], workers: Workers
) -> dict[str, ServedTarget]:
    """By the names of their folders."""
    names = [Path(path).resolve().name for path in paths]
    if len(set(names)) < len(names):
        raise UsageError("two targets have the same name; give one another with plmdb lndb")
    if unknown := set(presets) - set(SERVED_PRESETS):
        raise UsageError(f"--presets: {min(unknown)} is none of {', '.join(SERVED_PRESETS)}")
    targets = {name: ServedTarget(path, presets, keywords, workers) for name, path in zip(names, paths, strict=True)}
    for path, target in zip(paths, targets.values(), strict=True):
        if not target.pipelines:
            raise PlmdbError(f"{path}: no preset can search it with these options; run plmdb embeddb on it")
    return targets
