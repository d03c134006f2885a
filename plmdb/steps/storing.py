"""Store a step's hits as a result, unless the same work is stored there already."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import asdict

from plmdb import __version__
from plmdb.db import results
from plmdb.db.layer import StrPath, file_digest, fingerprint, is_current
from plmdb.scoring.hits import Hits
from plmdb.steps.sides import Sides

log = logging.getLogger(__name__)

HITS_PER_BATCH = 2**15


def store(
    step: str,
    sides: Sides,
    output: StrPath,
    batches: Callable[[], Iterable[Hits]],
    source: results.Result | None = None,
) -> None:
    options = {name: value for name, value in asdict(sides.options).items() if name not in ("threads", "gpu")}
    options |= {name: file_digest(options[name]) for name in ("predictor", "mmseqs_hits") if options[name]}
    made_from = [*sides.query.fingerprints(), *sides.target.fingerprints(), source and source.layer.fingerprint]
    identity = fingerprint(step, __version__, options, made_from)
    if is_current(output, results.NAME, identity):
        log.info("%s: is up to date", output)
        return
    query, target = sides.query.sequences, sides.target.sequences
    results.write_result(output, identity, query, target, batches(), step=step, options=options)
