"""The two databases of a search, with the layers that can be compared."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.candidates import all_candidates
from plmdb.db.domains import Domains
from plmdb.db.embeddings import Detail, Embedding, Recipe
from plmdb.db.index import Index
from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.db.writer import locked
from plmdb.errors import PlmdbError
from plmdb.models.catalogue import find_model
from plmdb.models.encoders import choose_device
from plmdb.options import DEFAULT_MODEL, Options
from plmdb.scoring.alignment import Residues
from plmdb.scoring.domains import Domain
from plmdb.scoring.significance import Traits
from plmdb.steps.embed import new_recipe, usual_representation
from plmdb.steps.embedding_layer import write_embedding

if TYPE_CHECKING:
    from plmdb.scoring.device import Device


def choose_embedding(present: Sequence[Embedding], options: Options) -> Embedding | None:
    """The layer that the options ask for. Left open, a calibrated one and the default model come first."""
    model = find_model(options.model) if options.model and present else None
    fitting = [
        embedding
        for embedding in present
        if options.representation in (None, embedding.recipe.representation)
        and (model is None or model.same_as(embedding.recipe.model))
    ]
    fitting = [e for e in fitting if e.recipe.calibration_file] or fitting
    fitting = [e for e in fitting if e.recipe.model.name == DEFAULT_MODEL] or fitting
    if len(fitting) > 1:
        names = " and ".join(str(embedding.recipe) for embedding in fitting)
        raise PlmdbError(f"{fitting[0].layer.database}: is embedded with {names}; choose one with --model")
    return fitting[0] if fitting else None


def current_embedding(sequences: Sequences, options: Options) -> Embedding:
    embedding = choose_embedding(Embedding.all_of(sequences.layer.database), options)
    if not (embedding and embedding.belongs_to(sequences)):
        raise _not_embedded(sequences, embedding, options)
    return embedding


def _not_embedded(sequences: Sequences, stale: Embedding | None, options: Options) -> PlmdbError:
    flags = "".join(f" --{name} {value}" for name in ("model", "representation") if (value := getattr(options, name)))
    problem = "its embedding belongs to earlier sequences" if stale else "not embedded" + (flags and " with" + flags)
    return PlmdbError(f"{sequences.layer.database}: {problem}; run plmdb embeddb on it")


@dataclass
class Side:
    sequences: Sequences
    chosen: Embedding | None = None
    is_scratch: bool = False  # made from FASTA by a workflow, so the options, not its old layers, decide
    index: Index | None = None

    @property
    def embedding(self) -> Embedding:
        assert self.chosen, "Sides.embedded comes first"
        return self.chosen

    @cached_property
    def domains(self) -> Domains | None:
        return Domains.find(self.sequences)

    @property
    def coded(self) -> Residues:
        return Residues(self.sequences.residues, self.embedding.layer["codes"])

    def traits(self, rows: Any) -> Traits:
        return Traits(self.sequences.lengths(rows), *self.embedding.layer["traits"][rows].T)

    @property
    def size(self) -> tuple[int, int]:
        """The residues and the proteins that E-values count."""
        return len(self.sequences.residues), len(self.sequences)

    def shares_clan(self, domains: list[Domain], rows: NDArray[Any]) -> NDArray[np.bool_]:
        return self.domains.share_a_clan(domains, rows) if self.domains else np.zeros(len(rows), bool)

    def fingerprints(self) -> list[str]:
        return [part.layer.fingerprint for part in (self.sequences, self.chosen, self.domains, self.index) if part]


@dataclass
class Sides:
    query: Side
    target: Side
    options: Options
    spares: list[Embedding] = field(default_factory=list)  # other layers that may hold these proteins
    coded_query: Side | None = None  # if align embeds the candidates: the query, embedded as they will be
    only: range | None = None  # the queries to work on, if not all

    @classmethod
    def open(cls, query: StrPath, target: StrPath, options: Options) -> "Sides":
        return cls(Side(Sequences.open(query)), Side(Sequences.open(target)), options)

    @property
    def rows(self) -> range:
        return range(len(self.query.sequences)) if self.only is None else self.only

    @property
    def most_candidates(self) -> int:
        targets = len(self.target.sequences)
        return targets if self.options.candidates == "all" else min(self.options.max_seqs, targets)

    def fingerprints(self) -> list[list[str]]:
        return [side.fingerprints() for side in (self.query, self.target, self.coded_query) if side]

    @property
    def recipe(self) -> Recipe:
        return self.target.embedding.recipe

    @cached_property
    def device(self) -> "Device | None":
        """The kernels are quick and torch is slow to load, so only --gpu 1 moves the search itself."""
        if not self.options.gpu:
            return None
        name = choose_device(True)
        from plmdb.scoring.device import Device

        return Device.named(name)

    def identical(self, query: int, rows: NDArray[Any]) -> NDArray[np.bool_]:
        return self.target.sequences.digests[rows] == self.query.sequences.digests[query]

    def embedded(self, *, workflow: bool = False) -> "Sides":
        """Choose the target's layer, and embed the query to match if it has none.

        A single step refuses sides that were embedded differently. A workflow adds what is missing.
        """
        options, sequences = self.options, self.target.sequences
        database, present = sequences.layer.database, Embedding.all_of(sequences.layer.database)
        own = Embedding.all_of(self.query.sequences.layer.database)
        if self.target.is_scratch:
            options = replace(options, model=options.model or DEFAULT_MODEL)
            options = replace(options, representation=usual_representation(options))
        shared = [e for e in present if any(e.recipe.agrees_with(mine.recipe) for mine in own)]
        chosen = choose_embedding(shared if shared and not (workflow or options.model) else present, options)
        chosen = chosen or choose_embedding(present, options)
        model = find_model(options.model) if options.model else None
        aligner = options.align_model and options.scoring in (None, "codes") and find_model(options.align_model)
        searcher = chosen.recipe.model if chosen else model or find_model(DEFAULT_MODEL)
        detail = Detail(options.precision, codes=not aligner or aligner.same_as(searcher))
        is_too_coarse = chosen and self.target.is_scratch and not chosen.suffices(detail)
        if not (chosen and chosen.belongs_to(sequences)) or is_too_coarse:
            if not workflow or options.shard:
                raise _not_embedded(sequences, chosen, options)
            recipe = chosen.recipe.through(model) if chosen else new_recipe(searcher, options.representation)
            if chosen and not self.target.is_scratch:
                detail = detail._replace(codes=chosen.detail.codes)
            chosen = self._write(sequences, recipe, detail, own)
        self.target.chosen = chosen
        if options.db_load_mode in (1, 3):
            sequences.layer.touch()
            chosen.layer.touch()
        detail = detail._replace(codes=detail.codes and chosen.detail.codes)
        self.query.chosen = self._query_embedding(chosen.recipe.through(model), detail, workflow or model is not None)
        if self.query.embedding.whole(0).shape != chosen.whole(0).shape:
            raise PlmdbError(
                f"{self.query.sequences.layer.database} has vectors of {len(self.query.embedding.whole(0))} values, "
                f"but {database} of {len(chosen.whole(0))}; import them with the --model that made them"
            )
        return self

    def indexed(self) -> "Sides":
        """Use the target's index, unless the options ask for what it cannot give."""
        options, usual = self.options, None if self.recipe.calibration_file else "cosine"
        if options.probes != 0 and options.candidates != "all" and options.similarity in (None, usual):
            self.target.index = Index.find(self.target.embedding)
        return self

    def _write(self, sequences: Sequences, recipe: Recipe, detail: Detail, others: list[Embedding]) -> Embedding:
        """All shards of a search need the same query embedding: one makes it, and the rest wait."""
        database, options = sequences.layer.database, replace(self.options, shard=None)
        with locked(database, "embedding-for-shards", wait=True) if self.options.shard else nullcontext():
            written = write_embedding(sequences, recipe, detail, options, [*self.spares, *others])
        assert written
        return written

    def _query_embedding(self, recipe: Recipe, detail: Detail, may_add: bool) -> Embedding:
        sequences, target = self.query.sequences, self.target.sequences.layer.database
        database, is_scratch = sequences.layer.database, self.query.is_scratch
        current = [e for e in Embedding.all_of(database) if e.belongs_to(sequences)]
        matching = next((e for e in current if e.recipe.agrees_with(recipe)), None)
        if matching and matching.suffices(detail if is_scratch else detail._replace(precision="fast")):
            return matching
        clash = any(e.layer.name == recipe.layer_name for e in current)
        if not matching and ((clash and not is_scratch) or (current and not may_add)):
            theirs = (
                f"another calibration or version of {recipe}" if clash else ", ".join(str(e.recipe) for e in current)
            )
            raise PlmdbError(
                f"{database} is embedded with {theirs}, but {target} with {recipe}; "
                f"run plmdb embeddb {database} --like {target}"
            )
        return self._write(sequences, recipe, detail, [*Embedding.readable(target), *all_candidates(target)])

    def candidates_recipe(self) -> Recipe | None:
        """How align embeds the candidates, or None if the sides' own layers are what it uses."""
        options, chosen, database = self.options, self.target.chosen, self.target.sequences.layer.database
        model = find_model(options.align_model) if options.align_model else None
        if (
            chosen
            and chosen.detail.codes
            and (not model or (model.same_as(chosen.recipe.model) and chosen.recipe.calibration_file))
        ):
            return None if self.query.embedding.detail.codes else chosen.recipe
        model = model or find_model((not chosen and options.model) or DEFAULT_MODEL)
        # What was embedded before keeps its calibration.
        earlier = [*Embedding.readable(database), *all_candidates(database)]
        earlier += Embedding.readable(self.query.sequences.layer.database)
        same = (e.recipe for e in earlier if e.recipe.calibration_file and model.same_as(e.recipe.model))
        return (next(same, None) or new_recipe(model, "calibrated")).through(model)

    def embed_query_for_candidates(self) -> None:
        if not self.coded_query and (recipe := self.candidates_recipe()):
            embedding = self._query_embedding(recipe, Detail(self.options.precision), may_add=True)
            self.coded_query = Side(self.query.sequences, replace(embedding, recipe=recipe))
