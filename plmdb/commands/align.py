from typing import Any

from plmdb.db.layer import StrPath
from plmdb.db.results import Result
from plmdb.exchange.streams import refuse_overwrite
from plmdb.options import Options
from plmdb.scoring.hits import PAIR_COLUMNS
from plmdb.steps.align import align_hits, scoring_name
from plmdb.steps.search import with_progress
from plmdb.steps.sides import Sides
from plmdb.steps.storing import HITS_PER_BATCH, store


def align(query: StrPath, target: StrPath, result: StrPath, output: StrPath, **options: Any) -> None:
    """Align each pair in `result`, and keep the significant ones."""
    sides = Sides.open(query, target, Options.of(**options))
    source = Result.open(result, sides.query.sequences, sides.target.sequences)
    refuse_overwrite(output, result)
    step = f"align {scoring_name(sides)}"
    pairs = source.batches(HITS_PER_BATCH, PAIR_COLUMNS)
    store(step, sides, output, lambda: with_progress("Aligning", sides, align_hits(sides, pairs)), source)
