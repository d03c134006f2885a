import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from plmdb.commands.createdb import createdb
from plmdb.db.embeddings import Embedding
from plmdb.db.layer import StrPath, file_digest
from plmdb.exchange.streams import refuse_overwrite, write_bytes
from plmdb.exchange.table import Layout, Table
from plmdb.options import Options
from plmdb.steps.search import check_before_embedding, search_hits
from plmdb.steps.sides import Sides

_PREFIX = "plmdb-"


def _database(source: StrPath, work: Path) -> Path:
    """A FASTA file's database is named by its content, so it is found again."""
    if Path(source).is_dir():
        return Path(source)
    database = work / f"{_PREFIX}{file_digest(source)[:16]}"
    createdb(source, database)
    return database


def easy_search(
    query: StrPath,
    target: StrPath,
    output: StrPath,
    tmp: StrPath | None = None,
    *,
    format_output: str | None = None,
    format_mode: int = 0,
    dialect: str = "blast",
    **given: Any,
) -> None:
    """Search FASTA files or databases, and write a table. Embeddings are kept in `tmp`, if it is given."""
    options, layout = Options.of(**given), Layout.of(format_output, format_mode, dialect)
    refuse_overwrite(output, query, target, *filter(None, [options.predictor, options.mmseqs_hits]))
    check_before_embedding(options)
    with write_bytes(output) as file, nullcontext(tmp) if tmp else tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        databases = {source: _database(source, work) for source in dict.fromkeys([query, target])}
        sides = Sides.open(databases[query], databases[target], options)
        sides.spares = [e for other in sorted(work.glob(f"{_PREFIX}*")) for e in Embedding.readable(other)]
        sides.scratch = [
            side for side, source in ((sides.query, query), (sides.target, target)) if not Path(source).is_dir()
        ]
        hits = search_hits(sides.embedded(workflow=True), predict=layout.needs_prediction)
        Table(sides.query.sequences, sides.target.sequences, layout).write(file, hits, threads=1)
