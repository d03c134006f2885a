import logging
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Unpack

from plmdb.annotation.job import PfamJob
from plmdb.batching import batched
from plmdb.db import domains
from plmdb.db.domains import Domain
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, UsageError
from plmdb.keywords import PfamKeywords, spelled_out
from plmdb.options import Resources, StrPath
from plmdb.readers.annotations import read_annotations
from plmdb.readers.identifiers import some_of
from plmdb.readers.pfam import Families, read_families
from plmdb.readers.text import to_bytes
from plmdb.storage.digests import file_digest, fingerprint
from plmdb.storage.jobs import run_job
from plmdb.storage.layer import is_current
from plmdb.storage.writer import commit, draft_layer
from plmdb.writers.domains import table_line
from plmdb.writers.files import refuse_overwrite, write_bytes

log = logging.getLogger(__name__)

_DOMAINS_PER_BATCH = 20_000


def _imported(sequences: Sequences, path: StrPath, families: Families) -> Iterator[list[Domain]]:
    """Every protein's domains."""
    done, has_clans = 0, bool(families.names)
    ids = map(sequences.id, range(len(sequences)))
    is_protein = lru_cache(2**16)(lambda name: sequences.row(to_bytes(name)) is not None)
    for row, found in read_annotations(path, families, ids, is_protein):
        if any(not 0 <= domain.start <= domain.end <= len(sequences[row]) + 1 for domain in found):
            raise PlmdbError(
                f"{path}: a domain of {some_of([sequences.id(row)])} lies outside its {len(sequences[row])} residues; "
                "give the annotations of these sequences"
            )
        yield from ([] for _ in range(done, row))
        yield found
        done, has_clans = row + 1, has_clans or any(domain.clan for domain in found)
    yield from ([] for _ in range(done, len(sequences)))
    if not has_clans:
        log.warning("%s names no clans, so each family is its own; add --clans Pfam-A.hmm.dat", path)


@spelled_out
def pfamannotate(
    database: StrPath,
    *,
    hmm: StrPath | None = None,
    clans: StrPath | None = None,
    source: StrPath | None = None,
    tsv: StrPath | None = None,
    **keywords: Unpack[PfamKeywords],
) -> None:
    """Add a domain layer, by searching the models in `hmm` or by importing `source`."""
    resources = Resources.of(keywords)
    workers = resources.workers()
    sequences = Sequences.open(database)
    if (hmm and source) or (hmm and not clans) or not (hmm or source or (tsv and domains.Domains.find(sequences))):
        raise UsageError("give either --hmm Pfam-A.hmm with --clans Pfam-A.hmm.dat, or --from ANNOTATIONS")
    if (resources.shard or resources.scheduler) and not hmm:
        raise UsageError("--shard and --scheduler go with --hmm")
    inputs = [path for path in (hmm, source, clans) if path]
    if tsv:
        refuse_overwrite(tsv, database, *inputs)
    identity = fingerprint(sequences.layer.fingerprint, [file_digest(path) for path in inputs])
    families, names = read_families(clans) if clans else Families(), [Path(path).name for path in inputs]
    if hmm:
        folder, models = resources.shared_path(database), resources.shared_path(hmm)
        if not run_job(PfamJob(folder, domains.NAME, identity, resources, sequences, models, families, names), workers):
            return
    elif source and not is_current(database, domains.NAME, identity):
        with draft_layer(database, domains.NAME) as draft:
            writer = domains.DomainWriter(draft)
            for batch in batched(
                _imported(sequences, source, families), lambda found: len(found) + 1, _DOMAINS_PER_BATCH
            ):
                writer.add(batch)
            writer.finish()
            commit(draft, identity, sequences=sequences.layer.fingerprint, sources=names)
    stored = domains.Domains.find(sequences)
    assert stored
    annotated = sum(1 for _ in stored.annotated())
    log.info("%s: %d domains in %d of %d proteins", database, len(stored.layer["label"]), annotated, len(sequences))
    if tsv:
        with write_bytes(tsv, "a table of domains") as file:
            file.writelines(
                table_line(sequences.id(row), domain) for row in stored.annotated() for domain in stored[row]
            )
