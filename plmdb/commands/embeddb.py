import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import PREFIX, Arrays, Detail, Embedding, Recipe
from plmdb.db.layer import StrPath, file_digest, fingerprint, intact_layer, layer_names
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, UsageError
from plmdb.exchange.identifiers import match_ids, some_of
from plmdb.exchange.streams import refuse_overwrite
from plmdb.exchange.vectors import check_export_name, export_vectors, open_foreign
from plmdb.models.catalogue import find_model
from plmdb.options import DEFAULT_MODEL, Options
from plmdb.steps.embed import mean_arrays, new_recipe, usual_representation
from plmdb.steps.embedding_layer import Imported, write_embedding
from plmdb.steps.sides import choose_embedding

log = logging.getLogger(__name__)


def _import(sequences: Sequences, source: Path, options: Options, store_residues: bool) -> Embedding | None:
    if not options.model:
        raise UsageError("--from needs --model, the model that made the vectors: prott5 for UniProt's")
    with open_foreign(source) as foreign:
        names = {row: name for name, row in match_ids(map(sequences.id, range(len(sequences))), foreign.names).items()}
        if not names:
            raise PlmdbError(
                f"{source}: none of its ids ({some_of(foreign.names, 3)}) is in {sequences.layer.database}"
            )
        present = np.isin(np.arange(len(sequences)), list(names))
        if not present.all():
            missing = some_of(map(sequences.id, np.flatnonzero(~present).tolist()))
            log.warning("%s lacks %d proteins, which will be embedded: %s", source, (~present).sum(), missing)

        def read(row: int) -> Arrays:
            states, length = foreign.read(names[row]), len(sequences[row])
            where = f"{source}: record {some_of([names[row]])}"
            if states.ndim not in (1, 2) or not states.size or not np.isfinite(states).all():
                raise PlmdbError(f"{where}: not a vector or matrix of finite numbers")
            if states.ndim == 2 and len(states) != length:
                raise PlmdbError(
                    f"{where}: {len(states)} rows for {length} residues; remove it, and it will be embedded"
                )
            if states.ndim == 1 and store_residues:
                raise PlmdbError(f"{where}: holds no residue embeddings; leave out --store-residues")
            return mean_arrays(np.atleast_2d(states), store_residues)

        files = sorted(source.rglob("*.pt")) if source.is_dir() else [source]
        imported = Imported(fingerprint(list(map(file_digest, files)), sequences.layer.fingerprint), present, read)
        recipe, detail = Recipe(find_model(options.model)), Detail(options.precision, residue_states=store_residues)
        return write_embedding(sequences, recipe, detail, options, imported=imported)


def embeddb(
    database: StrPath,
    *,
    like: StrPath | None = None,
    calibration: StrPath | None = None,
    no_codes: bool = False,
    store_residues: bool = False,
    source: StrPath | None = None,
    export: StrPath | None = None,
    **given: Any,
) -> None:
    """Add an embedding layer. With `like`, embed as that database was."""
    options, sequences = Options.of(**given), Sequences.open(database)
    if sum(map(bool, (like, calibration, source))) > 1:
        raise UsageError("--like, --calibration and --from exclude each other")
    if source and (options.shard or options.scheduler):
        raise UsageError("--from goes with neither --shard nor --scheduler")
    if no_codes and (source or store_residues or options.representation == "mean"):
        raise UsageError("--no-codes is for a calibrated embedding; last-layer means have no codes")
    if store_residues:
        if options.representation == "calibrated" or calibration:
            raise UsageError("--store-residues goes with --representation mean")
        options = replace(options, representation="mean")
    if export:
        check_export_name(Path(export))
        refuse_overwrite(export, database, source or database)
    if not (options.model or like or source or (export and layer_names(database, PREFIX))):
        options = replace(options, model=DEFAULT_MODEL)
    # A layer that is there keeps its calibration, though the package's may have changed: it took long to make.
    template, detail = None, Detail(options.precision, not no_codes, store_residues)
    if like:
        template = choose_embedding(Embedding.all_of(like), options)
        template = choose_embedding(all_candidates(like)[:1], options) if options.model and not template else template
    elif not (calibration or source):
        wanted = options if export else replace(options, representation=usual_representation(options))
        template = choose_embedding(list(Embedding.readable(database)), wanted)
        template = template or choose_embedding(all_candidates(database)[:1], wanted)
    if like and not template:
        raise PlmdbError(f"{like}: has no such embedding; run plmdb embeddb on it first")
    if source:
        embedding = _import(sequences, Path(source), options, store_residues)
    elif (
        template
        and not like
        and template.belongs_to(sequences)
        and template.suffices(detail._replace(codes=detail.codes and not export))
        and (options.shard or intact_layer(database, template.layer.name))
    ):
        log.info("%s: already embedded with %s", database, template.recipe)
        embedding = template
    else:
        model = find_model(options.model or DEFAULT_MODEL)
        recipe = template.recipe.through(model) if template else new_recipe(model, options.representation, calibration)
        embedding = write_embedding(sequences, recipe, detail, options, [template] if template else [])
    if export and embedding:
        export_vectors(Path(export), len(sequences), sequences.id, embedding.whole)
