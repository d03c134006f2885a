import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plmdb.db import domains
from plmdb.db.layer import StrPath, file_digest, fingerprint, is_current
from plmdb.db.sequences import Sequences
from plmdb.db.writer import draft_layer
from plmdb.errors import PlmdbError, UsageError
from plmdb.exchange.annotations import read_annotations, table_line
from plmdb.exchange.identifiers import match_ids, some_of
from plmdb.exchange.pfam import read_families, search_models
from plmdb.exchange.streams import refuse_overwrite, write_bytes
from plmdb.parallel import runs, usable_cores
from plmdb.progress import progress
from plmdb.scoring.domains import Domain, Families

log = logging.getLogger(__name__)

_RESIDUES_PER_PASS = 5_000_000  # enough to make reading the models again negligible
_ROWS_PER_BATCH = 100_000
Batches = Iterator[list[list[Domain]]]


def _searched(sequences: Sequences, hmm: StrPath, families: Families, threads: int) -> Batches:
    passes = list(runs(np.diff(sequences.offsets).tolist(), _RESIDUES_PER_PASS))
    with progress("Searching Pfam", len(passes) * len(families.names), "models") as bar:
        for rows in passes:
            found = search_models(hmm, [sequences[row] for row in rows], threads, bar.update)
            yield [families.without_overlaps(map(families.described, own)) for own in found]


def _imported(sequences: Sequences, path: StrPath, families: Families) -> Batches:
    found = read_annotations(path, families)
    rows = match_ids(map(sequences.id, range(len(sequences))), found)
    if not rows:
        raise PlmdbError(
            f"{path}: none of its ids ({some_of(found, 3)}) is in {sequences.layer.database}; "
            "give the annotations of these proteins"
        )
    if unknown := found.keys() - rows.keys():
        log.warning("%s: %d ids match no protein: %s", path, len(unknown), some_of(unknown))
    by_row = {row: list(dict.fromkeys(found[name])) for name, row in rows.items()}
    for row, own in by_row.items():
        if any(not 0 <= domain.start <= domain.end <= len(sequences[row]) + 1 for domain in own):
            raise PlmdbError(
                f"{path}: a domain of {some_of([sequences.id(row)])} lies outside its {len(sequences[row])} residues; "
                "give the annotations of these sequences"
            )
    if not families.names and not any(domain.clan for own in by_row.values() for domain in own):
        log.warning("%s names no clans, so each family is its own; add --clans Pfam-A.hmm.dat", path)
    for start in range(0, len(sequences), _ROWS_PER_BATCH):
        yield [by_row.get(row, []) for row in range(start, min(start + _ROWS_PER_BATCH, len(sequences)))]


def pfamannotate(
    database: StrPath,
    *,
    hmm: StrPath | None = None,
    clans: StrPath | None = None,
    source: StrPath | None = None,
    tsv: StrPath | None = None,
    threads: int | None = None,
) -> None:
    """Add a domain layer, by searching the models in `hmm` or by importing `source`."""
    sequences = Sequences.open(database)
    if (hmm and source) or (hmm and not clans) or not (hmm or source or (tsv and domains.Domains.find(sequences))):
        raise UsageError("give either --hmm Pfam-A.hmm with --clans Pfam-A.hmm.dat, or --from ANNOTATIONS")
    inputs = [path for path in (hmm, source, clans) if path]
    if tsv:
        refuse_overwrite(tsv, database, *inputs)
    if origin := hmm or source:
        identity = fingerprint(sequences.layer.fingerprint, [file_digest(path) for path in inputs])
        if not is_current(database, domains.NAME, identity):
            families = read_families(clans) if clans else Families()
            batches = (
                _searched(sequences, origin, families, threads or usable_cores())
                if hmm
                else _imported(sequences, origin, families)
            )
            with draft_layer(database, domains.NAME) as draft:
                domains.write_domains(draft, batches)
                draft.commit(identity, sequences=sequences.layer.fingerprint, sources=[Path(p).name for p in inputs])
    stored = domains.Domains.find(sequences)
    assert stored
    annotated = np.flatnonzero(np.diff(stored.layer["offsets"])).tolist()
    log.info(
        "%s: %d domains in %d of %d proteins", database, len(stored.layer["label"]), len(annotated), len(sequences)
    )
    if tsv:
        with write_bytes(tsv) as file:
            file.writelines(table_line(sequences.id(row), domain) for row in annotated for domain in stored[row])
