"""The whole search, streamed from one step to the next."""

import os
from collections.abc import Iterable, Iterator

from plmdb.errors import UsageError
from plmdb.models.calibration import shipped_calibration
from plmdb.models.catalogue import NAMED_MODELS, find_model
from plmdb.options import Options
from plmdb.progress import progress
from plmdb.scoring.hits import Hits
from plmdb.steps.align import align_hits
from plmdb.steps.combine import combined_hits
from plmdb.steps.iterate import iterated_hits
from plmdb.steps.predict import missing_predictor, predict_hits
from plmdb.steps.prefilter import prefilter_hits
from plmdb.steps.sides import Sides


def check_before_embedding(options: Options) -> None:
    """Refuse now what would otherwise fail only after hours."""
    for path in (options.predictor, options.mmseqs_hits):
        if path:
            os.stat(path)
    if options.similarity in ("plmsearch", "tmscore") and options.model and not options.predictor:
        model = find_model(options.model)
        if not shipped_calibration(model) and (options.representation == "mean" or model in NAMED_MODELS.values()):
            raise missing_predictor(model.name)
    if options.mmseqs_hits and (options.scoring == "plmalign" or options.num_iterations > 1):
        raise UsageError("--mmseqs-hits goes with neither --scoring plmalign nor --num-iterations")


def with_progress(description: str, sides: Sides, batches: Iterable[Hits]) -> Iterator[Hits]:
    with progress(description, len(sides.rows), "queries") as bar:
        for hits in batches:
            bar.update(len(hits.counts))
            yield hits


def search_hits(sides: Sides, predict: bool = True) -> Iterator[Hits]:
    """`predict` may be False if the similarity and the predicted TM-score will not be looked at."""
    options, hits = sides.options, prefilter_hits(sides)
    if options.min_similarity is not None:
        hits, predict = predict_hits(sides, hits), False
    if options.mmseqs_hits:
        hits, predict = combined_hits(sides, options.mmseqs_hits, hits), False
    elif options.num_iterations > 1:
        hits, predict = iterated_hits(sides, hits), True
    else:
        hits = align_hits(sides, hits)
    # Alignment does not use the prediction, so only the hits that it reports need one.
    return with_progress("Searching", sides, predict_hits(sides, hits) if predict else hits)
