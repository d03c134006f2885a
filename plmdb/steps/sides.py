"""The two databases of a search, with the layers that can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.domains import Domains
from plmdb.db.embeddings import Embedding, Recipe
from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.models.catalogue import find_model
from plmdb.models.encoders import choose_device
from plmdb.options import DEFAULT_MODEL, Options
from plmdb.scoring.alignment import Residues
from plmdb.scoring.significance import Traits
from plmdb.steps.embed import new_recipe, usual_representation, write_embedding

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


@dataclass
class Side:
    sequences: Sequences
    chosen: Embedding | None = None
    is_scratch: bool = False  # made from FASTA by a workflow, so the options, not its old layers, decide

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

    def fingerprints(self) -> list[str]:
        return [part.layer.fingerprint for part in (self.sequences, self.chosen, self.domains) if part]


@dataclass
class Sides:
    query: Side
    target: Side
    options: Options
    spares: list[Embedding] = field(default_factory=list)  # other layers that may hold these proteins

    @classmethod
    def open(cls, query: StrPath, target: StrPath, options: Options) -> "Sides":
        return cls(Side(Sequences.open(query)), Side(Sequences.open(target)), options)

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
        is_too_coarse = chosen and self.target.is_scratch and not chosen.suffices(options.precision, False)
        if not (chosen and chosen.belongs_to(sequences)) or is_too_coarse:
            if not workflow:
                problem = "its embedding belongs to earlier sequences" if chosen else f"not embedded{_wanted(options)}"
                raise PlmdbError(f"{database}: {problem}; run plmdb embeddb on it")
            recipe = (
                chosen.recipe.through(model)
                if chosen
                else new_recipe(model or find_model(DEFAULT_MODEL), options.representation)
            )
            chosen = write_embedding(sequences, recipe, options, others=[*self.spares, *own])
        self.target.chosen = chosen
        if options.db_load_mode in (1, 3):
            sequences.layer.touch()
            chosen.layer.touch()
        self.query.chosen = self._query_embedding(chosen.recipe.through(model), workflow or model is not None)
        return self

    def _query_embedding(self, recipe: Recipe, may_add: bool) -> Embedding:
        sequences, target = self.query.sequences, self.target.embedding
        database, present = sequences.layer.database, Embedding.all_of(sequences.layer.database)
        matching = next((e for e in present if e.recipe.agrees_with(recipe) and e.belongs_to(sequences)), None)
        is_scratch = self.query.is_scratch
        if not matching or (is_scratch and not matching.suffices(self.options.precision, False)):
            current = [e for e in present if e.belongs_to(sequences)]
            clash = any(e.layer.name == recipe.layer_name for e in current)
            if (clash and not is_scratch) or (current and not may_add):
                theirs = (
                    f"another calibration or version of {recipe}"
                    if clash
                    else ", ".join(str(e.recipe) for e in current)
                )
                raise PlmdbError(
                    f"{database} is embedded with {theirs}, but {target.layer.database} with {recipe}; "
                    f"run plmdb embeddb {database} --like {target.layer.database}"
                )
            matching = write_embedding(sequences, recipe, self.options, others=[*self.spares, target])
        if matching.whole(0).shape != target.whole(0).shape:
            raise PlmdbError(
                f"{database} has vectors of {len(matching.whole(0))} values, but {target.layer.database} of "
                f"{len(target.whole(0))}; import them with the --model that made them"
            )
        return matching


def _wanted(options: Options) -> str:
    flags = [f"--{name} {value}" for name in ("model", "representation") if (value := getattr(options, name))]
    return " with " + " ".join(flags) if flags else ""
