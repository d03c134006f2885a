import logging
from collections.abc import Iterator
from pathlib import Path

from plmdb.db import domains
from plmdb.db.layer import StrPath, file_digest, fingerprint, is_current
from plmdb.db.sequences import Sequences
from plmdb.db.writer import commit, draft_layer
from plmdb.errors import PlmdbError, UsageError
from plmdb.exchange.annotations import read_annotations, table_line
from plmdb.exchange.identifiers import some_of
from plmdb.exchange.pfam import read_families
from plmdb.exchange.streams import refuse_overwrite, write_bytes
from plmdb.memory import Size
from plmdb.options import Options
from plmdb.parallel import batched
from plmdb.scoring.domains import Domain, Families
from plmdb.steps import jobs
from plmdb.steps.annotate import PfamJob

log = logging.getLogger(__name__)

_DOMAINS_PER_BATCH = 20_000


def _imported(sequences: Sequences, path: StrPath, families: Families) -> Iterator[list[Domain]]:
    """Every protein's domains."""
    done, has_clans = 0, bool(families.names)
    for row, own in read_annotations(path, families, map(sequences.id, range(len(sequences)))):
        if any(not 0 <= domain.start <= domain.end <= len(sequences[row]) + 1 for domain in own):
            raise PlmdbError(
                f"{path}: a domain of {some_of([sequences.id(row)])} lies outside its {len(sequences[row])} residues; "
                "give the annotations of these sequences"
            )
        yield from ([] for _ in range(done, row))
        yield own
        done, has_clans = row + 1, has_clans or any(domain.clan for domain in own)
    yield from ([] for _ in range(done, len(sequences)))
    if not has_clans:
        log.warning("%s names no clans, so each family is its own; add --clans Pfam-A.hmm.dat", path)


def pfamannotate(
    database: StrPath,
    *,
    hmm: StrPath | None = None,
    clans: StrPath | None = None,
    source: StrPath | None = None,
    tsv: StrPath | None = None,
    threads: int | None = None,
    split_memory_limit: Size = None,
    scheduler: str | None = None,
    shard: str | None = None,
) -> None:
    """Add a domain layer, by searching the models in `hmm` or by importing `source`."""
    options = Options.of(threads=threads, split_memory_limit=split_memory_limit, scheduler=scheduler, shard=shard)
    sequences = Sequences.open(database)
    if (hmm and source) or (hmm and not clans) or not (hmm or source or (tsv and domains.Domains.find(sequences))):
        raise UsageError("give either --hmm Pfam-A.hmm with --clans Pfam-A.hmm.dat, or --from ANNOTATIONS")
    if (shard or scheduler) and not hmm:
        raise UsageError("--shard and --scheduler go with --hmm")
    inputs = [path for path in (hmm, source, clans) if path]
    if tsv:
        refuse_overwrite(tsv, database, *inputs)
    identity = fingerprint(sequences.layer.fingerprint, [file_digest(path) for path in inputs])
    families, names = read_families(clans) if clans else Families(), [Path(path).name for path in inputs]
    if hmm:
        folder, models = options.shared_path(database), options.shared_path(hmm)
        if not jobs.run(PfamJob(folder, domains.NAME, identity, sequences, options, models, families, names)):
            return
    elif source and not is_current(database, domains.NAME, identity):
        with draft_layer(database, domains.NAME) as draft:
            writer = domains.DomainWriter(draft)
            for batch in batched(_imported(sequences, source, families), lambda own: len(own) + 1, _DOMAINS_PER_BATCH):
                writer.add(batch)
            writer.finish()
            commit(draft, identity, sequences=sequences.layer.fingerprint, sources=names)
    stored = domains.Domains.find(sequences)
    assert stored
    annotated = sum(1 for _ in stored.annotated())
    log.info("%s: %d domains in %d of %d proteins", database, len(stored.layer["label"]), annotated, len(sequences))
    if tsv:
        with write_bytes(tsv) as file:
            file.writelines(table_line(sequences.id(row), own) for row in stored.annotated() for own in stored[row])
