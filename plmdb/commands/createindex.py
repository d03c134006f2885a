from typing import Any

from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.options import Options
from plmdb.steps.indexing import write_index
from plmdb.steps.sides import current_embedding


def createindex(database: StrPath, tmp: StrPath | None = None, **given: Any) -> None:
    """Index an embedding. Searches then use the index, unless they are given `probes=0`."""
    options, sequences = Options.of(**given), Sequences.open(database)
    write_index(sequences, current_embedding(sequences, options), options)
