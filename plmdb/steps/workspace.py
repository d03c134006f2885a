"""Open what an easy workflow was given: FASTA files become databases in a work folder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from plmdb.db.candidates import all_candidates
from plmdb.db.embeddings import Embedding
from plmdb.db.layer import StrPath, file_digest
from plmdb.errors import UsageError
from plmdb.exchange.mmseqs import MmseqsDatabase, is_mmseqs
from plmdb.options import Options
from plmdb.steps.search import check_before_embedding
from plmdb.steps.sides import Sides

_PREFIX = "plmdb-"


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
        sides.spares = [
            e
            for other in sorted(Path(folder).glob(f"{_PREFIX}*"))
            for e in (*Embedding.readable(other), *all_candidates(other))
        ]
        sides.query.is_scratch, sides.target.is_scratch = not Path(query).is_dir(), not Path(target).is_dir()
        yield sides.embedded(workflow=True).indexed()
