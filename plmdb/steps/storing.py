"""Store a step's hits as a result, unless the same work is stored there already."""

from collections.abc import Iterable
from dataclasses import asdict

from plmdb import __version__
from plmdb.db import results
from plmdb.db.layer import StrPath, file_digest, fingerprint
from plmdb.exchange.mmseqs_results import AnyResult
from plmdb.scoring.hits import Hits
from plmdb.steps.sides import Sides

HITS_PER_BATCH = 2**15


def store(
    step: str,
    sides: Sides,
    output: StrPath,
    batches: Iterable[Hits],
    source: AnyResult | None = None,
    scoring: str = "",
) -> None:
    options = {
        name: value for name, value in asdict(sides.options).items() if name not in ("threads", "gpu", "db_load_mode")
    }
    options |= {name: file_digest(options[name]) for name in ("predictor", "mmseqs_hits") if options[name]}
    made_from = [*sides.query.fingerprints(), *sides.target.fingerprints(), source and source.fingerprint]
    identity = fingerprint(step, __version__, options, made_from)
    facts = results.describe_sides(sides.query.sequences, sides.target.sequences)
    scoring = scoring or (source.scoring if source else "")
    results.write_result(output, identity, batches, **facts, step=step, options=options, scoring=scoring)
