from typing import Any

from plmdb.db.layer import StrPath
from plmdb.db.results import check_result_path
from plmdb.options import Options
from plmdb.steps.align import scoring_name
from plmdb.steps.search import check_before_embedding, search_hits
from plmdb.steps.sides import Sides
from plmdb.steps.storing import store


def search(query: StrPath, target: StrPath, output: StrPath, tmp: StrPath | None = None, **options: Any) -> None:
    """Prefilter, predict and align. The steps stream into each other, so `tmp` is not used."""
    sides = Sides.open(query, target, Options.of(**options))
    check_result_path(output)
    check_before_embedding(sides.options)
    store("search", sides.embedded(workflow=True).indexed(), output, search_hits, scoring=scoring_name(sides))
