"""Make an embedding layer from another program's vectors."""

import logging
from pathlib import Path

import numpy as np

from plmdb.db.embeddings import Embedding
from plmdb.embedding.layers import Imported, write_embedding
from plmdb.embedding.plan import LayerPlan
from plmdb.embedding.proteins import mean_arrays
from plmdb.encoders.encoder import Arrays
from plmdb.errors import PlmdbError
from plmdb.options import Resources
from plmdb.parallel import Workers
from plmdb.readers.identifiers import match_ids, some_of
from plmdb.readers.vectors import open_foreign
from plmdb.storage.digests import file_digest, fingerprint

log = logging.getLogger(__name__)


def import_embedding(plan: LayerPlan, source: Path, resources: Resources, workers: Workers) -> Embedding | None:
    """The proteins that `source` lacks, or holds only the start of, are embedded."""
    sequences, store_residues = plan.sequences, plan.detail.residue_states
    with open_foreign(source, plan.encoder.model) as foreign:
        names = {row: name for name, row in match_ids(map(sequences.id, range(len(sequences))), foreign.names).items()}
        if not names:
            raise PlmdbError(
                f"{source}: none of its ids ({some_of(foreign.names, 3)}) is in {sequences.layer.database}"
            )
        present = np.isin(np.arange(len(sequences)), list(names))
        if not present.all():
            missing = some_of(map(sequences.id, np.flatnonzero(~present).tolist()))
            log.warning("%s lacks %d proteins, which will be embedded: %s", source, (~present).sum(), missing)
        if cut := [row for row, name in names.items() if foreign.is_cut(name, int(sequences.lengths(row)))]:
            present[cut], examples = False, some_of(map(sequences.id, cut))
            log.warning(
                "%s: %d proteins are longer than fair-esm takes, and will be embedded: %s", source, len(cut), examples
            )
        if not present.any():
            return write_embedding(plan, resources, workers)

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
        imported = Imported(
            fingerprint(list(map(file_digest, files)), sequences.layer.fingerprint, *cut), present, read
        )
        return write_embedding(plan, resources, workers, imported=imported)
