"""Open what an easy workflow was given: FASTA files become databases in a work folder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import Embedding
from plmdb.db.layer import StrPath, file_digest
from plmdb.db.sequences import first_rows
from plmdb.errors import PlmdbError, UsageError
from plmdb.exchange.mmseqs import MmseqsDatabase, is_mmseqs
from plmdb.options import Options
from plmdb.parallel import chunks
from plmdb.steps.search import check_before_embedding
from plmdb.steps.sides import Sides

_PREFIX = "plmdb-"


def _lenders(folder: Path, sides: Sides) -> Iterator[Embedding]:
    """The layers that hold some of the proteins. The others are closed, as the folder may have thousands."""
    for other in sorted(folder.glob(f"{_PREFIX}*")):
        for embedding in (*Embedding.readable(other), *all_candidates(other)):
            with suppress(PlmdbError):
                digests = embedding.layer["digests"]
                parts = (digests[rows.start : rows.stop] for rows in chunks(range(len(digests))))
                if any(
                    first_rows(side.sequences.layer, part).max() >= 0
                    for part in parts
                    for side in (sides.query, sides.target)
                ):
                    yield embedding


@contextmanager
def embedded_sides(
    query: StrPath, target: StrPath, tmp: StrPath | None, options: Options, createdb: Callable[[StrPath, Path], None]
) -> Iterator[Sides]:
    """Every database in the work folder lends its embeddings, so no protein is embedded twice."""
    if options.shard or options.scheduler:
        raise UsageError("--shard and --scheduler go with plmdb search, whose result is on shared storage")
    check_before_embedding(options)
    with nullcontext(tmp) if tmp else tempfile.TemporaryDirectory() as folder:
        databases = {source: Path(source) for source in (query, target)}
        for source in [source for source in databases if not Path(source).is_dir()]:
            digest = MmseqsDatabase(source).digest() if is_mmseqs(source) else file_digest(source)
            databases[source] = Path(folder, _PREFIX + digest[:16])
            createdb(source, databases[source])
        sides = Sides.open(databases[query], databases[target], options)
        sides.spares = list(_lenders(Path(folder), sides))
        sides.query.is_scratch, sides.target.is_scratch = not Path(query).is_dir(), not Path(target).is_dir()
        yield sides.embedded(workflow=True).indexed()
