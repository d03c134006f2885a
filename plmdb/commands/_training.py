"""What the training commands share: a folder in which their proteins are embedded only once."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from plmdb.commands._work_folder import WorkFolder, work_folder
from plmdb.embedding.plan import Holdings
from plmdb.errors import PlmdbError
from plmdb.options import SearchOptions, StrPath
from plmdb.parallel import Workers
from plmdb.searching.preparing import plan_search, prepare_search
from plmdb.searching.query import Queries
from plmdb.searching.target import Target


@dataclass(frozen=True)
class TrainingFolder:
    path: Path
    databases: WorkFolder
    gpu: bool | None
    workers: Workers

    def database(self, name: str, proteins: Sequence[bytes]) -> Holdings:
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            fasta = Path(scratch, f"{name}.fasta")
            fasta.write_bytes(b"".join(b">%d\n%s\n" % numbered for numbered in enumerate(proteins)))
            database = self.databases.open([str(fasta)])
        if len(database.sequences) != len(proteins):  # the labels go by row
            raise PlmdbError(f"some of the {name} training proteins are empty or look like DNA; remove them")
        return database

    def both_sides(
        self, name: str, proteins: Sequence[bytes], model: str, query_model: str | None
    ) -> tuple[Queries, Target]:
        """The proteins as a search of them against themselves would embed them."""
        keywords = {"model": model, "query_model": query_model, "representation": "calibrated", "evalue": math.inf}
        options, database = SearchOptions.of(keywords | {"gpu": self.gpu}), self.database(name, proteins)
        plan = plan_search(database, database, options, "search")
        queries, pipeline = prepare_search(plan, options, self.workers, others=self.databases.databases())
        return queries, pipeline.target


@contextmanager
def training_folder(
    cache: StrPath | None, output: StrPath, gpu: bool | None, threads: int | None
) -> Iterator[TrainingFolder]:
    """Without a `cache`, one beside the output that is deleted afterwards."""
    with tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch, Workers(threads).working() as workers:
        (path := Path(cache or scratch)).mkdir(parents=True, exist_ok=True)
        with work_folder(path, {}) as databases:
            yield TrainingFolder(path, databases, gpu, workers)
