from collections.abc import Iterator
from typing import Any

from plmdb.db.layer import StrPath
from plmdb.options import Options
from plmdb.scoring.hits import Hits
from plmdb.steps.prefilter import prefilter_hits
from plmdb.steps.search import with_progress
from plmdb.steps.sides import Sides
from plmdb.steps.storing import store


def _find(sides: Sides) -> Iterator[Hits]:
    return with_progress("Prefiltering", sides, prefilter_hits(sides))


def prefilter(query: StrPath, target: StrPath, output: StrPath, **options: Any) -> None:
    """Find each query's candidates."""
    sides = Sides.open(query, target, Options.of(**options)).embedded().indexed()
    store("prefilter", sides, output, _find)
