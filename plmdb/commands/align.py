from collections.abc import Iterator
from functools import partial
from typing import Any

from plmdb.db.layer import StrPath
from plmdb.exchange.mmseqs_results import AnyResult, open_result
from plmdb.exchange.streams import refuse_overwrite
from plmdb.options import Options
from plmdb.scoring.hits import PAIR_COLUMNS, Hits
from plmdb.steps.align import align_hits, scoring_name
from plmdb.steps.search import with_progress
from plmdb.steps.sides import Sides
from plmdb.steps.storing import HITS_PER_BATCH, store


def _find(source: AnyResult, sides: Sides) -> Iterator[Hits]:
    return with_progress("Aligning", sides, align_hits(sides, source.batches(HITS_PER_BATCH, PAIR_COLUMNS, sides.rows)))


def align(query: StrPath, target: StrPath, result: StrPath, output: StrPath, **options: Any) -> None:
    """Align each pair in `result`, and keep the significant ones."""
    sides = Sides.open(query, target, Options.of(**options))
    source = open_result(result, sides.query.sequences, sides.target.sequences)
    refuse_overwrite(output, result)
    store("align", sides, output, partial(_find, source), source, scoring_name(sides))
