"""The TMP folder of the easy workflows, in which FASTA files become databases.

Each is named after the files' names and then their content. So the editions of one file share the first part.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from plmdb.commands.addattributes import addattributes
from plmdb.commands.createdb import createdb
from plmdb.db.embeddings import Embedding
from plmdb.embedding.plan import Holdings
from plmdb.embedding.superseded import keep_only_what_is_unique
from plmdb.errors import PlmdbError, UsageError
from plmdb.options import GeneOptions, StrPath
from plmdb.readers.alignments import alignment_files
from plmdb.readers.mmseqs import MmseqsDatabase, is_mmseqs
from plmdb.readers.structures import structure_files
from plmdb.storage.digests import file_digest, fingerprint
from plmdb.storage.locks import locked

_PREFIX = "plmdb-"
_IN_USE = "in-use"  # a lock that the searches of a database share


def _files_in(source: str) -> list[str]:
    """Of a folder of structures or of alignments."""
    return structure_files(source) + alignment_files(source) if os.path.isdir(source) else []


class WorkFolder:
    """Any number of runs may use one at the same time."""

    def __init__(self, path: Path, stack: ExitStack, genes: GeneOptions) -> None:
        self._path, self._stack, self._genes = path, stack, genes
        self._opened: dict[tuple[str, ...], Holdings] = {}

    def databases(self) -> list[Path]:
        return sorted(self._path.glob(f"{_PREFIX}*"))

    def _converted(self, sources: Sequence[str], attributes: StrPath | None, msa: bool) -> Holdings:
        names = fingerprint([Path(source).name for source in sources])
        files = [path for source in sources for path in _files_in(source) or [source]]
        content = fingerprint(
            [MmseqsDatabase(path).digest() if is_mmseqs(path) else file_digest(path) for path in files]
            + [f"{name}={value}" for name, value in vars(self._genes).items() if value]
            + ([file_digest(attributes)] if attributes else [])
            + ([Path(path).name for path in files] if msa or files != list(sources) else [])
        )
        database = self._path / f"{_PREFIX}{names[:8]}-{content[:16]}"
        database.mkdir(parents=True, exist_ok=True)
        self._stack.enter_context(locked(database, _IN_USE, wait=True, shared=True))
        with locked(database, "converting", wait=True):
            createdb(
                sources,
                database,
                msa=msa,
                translation_table=self._genes.translation_table,
                gene_caller=self._genes.gene_caller,
            )
            if attributes:
                addattributes(database, attributes)
        return Holdings.open(database, is_scratch=True)

    def open(self, sources: Sequence[str], attributes: StrPath | None = None, *, msa: bool = False) -> Holdings:
        """A database, or files as one."""
        if folder := next((path for path in sources if os.path.isdir(path) and not _files_in(path)), None):
            if len(sources) > 1:
                raise UsageError(f"{folder}: a database must be the only query; join several with concatdbs")
            if attributes:
                raise UsageError(f"--attributes is for a FASTA file; run plmdb addattributes {folder} {attributes}")
            return Holdings.open(folder)
        if (key := (*sources, str(attributes), str(msa))) not in self._opened:  # standard input can be read only once
            self._opened[key] = self._converted(sources, attributes, msa)
        return self._opened[key]

    def trim_earlier_editions(self) -> None:
        """Once the files are embedded, so that the folder holds their proteins only once."""
        in_use = {holdings.path for holdings in self._opened.values()}
        for database in in_use:
            embeddings = list(Embedding.readable(database))
            for edition in set(self._path.glob(f"{database.name.rpartition('-')[0]}-*")) - in_use:
                # One that is in use, damaged or someone else's is left as it is.
                with suppress(PlmdbError, OSError), locked(edition, _IN_USE):
                    keep_only_what_is_unique(edition, embeddings)


@contextmanager
def work_folder(tmp: StrPath | None, keywords: Mapping[str, Any]) -> Iterator[WorkFolder]:
    """Without `tmp`, one that is deleted afterwards."""
    with ExitStack() as stack:
        yield WorkFolder(
            Path(tmp or stack.enter_context(tempfile.TemporaryDirectory())), stack, GeneOptions.of(keywords)
        )
