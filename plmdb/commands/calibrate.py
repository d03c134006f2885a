import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plmdb.commands.createdb import createdb
from plmdb.commands.embeddb import embeddb
from plmdb.embedding.plan import Holdings
from plmdb.encoders.networks import choose_device, load_network
from plmdb.encoders.registry import find_model, identified
from plmdb.errors import UsageError, require
from plmdb.models import records
from plmdb.options import DEFAULT_MODEL, TRAINING_STEPS, Resources, SearchOptions, StrPath
from plmdb.parallel import Workers
from plmdb.searching.preparing import plan_search, prepare_search
from plmdb.writers.files import write_bytes

_DEPTHS = (3 / 6, 4 / 6, 5 / 6)  # the last layers serve the training task, and tell less about folds
_PROFILE_DEPTHS = (5 / 6, 1)  # but that task is to predict letters


def _fit_statistics(data: Path, model: str, sample: float, folder: Path, resources: Resources) -> Any:
    from plmdb.training.statistics import fit_statistics, labelled_proteins

    proteins, fasta, database = (
        labelled_proteins(data, sample),
        folder / "labelled.fasta",
        folder / f"labelled-{sample:g}",
    )
    fasta.write_bytes(b"".join(b">%d\n%s\n" % (row, protein.sequence) for row, protein in enumerate(proteins)))
    createdb(fasta, database)
    embeddb(
        database,
        model=model,
        representation="calibrated",
        representatives=False,
        gpu=resources.gpu,
        threads=resources.threads,
    )
    options, holdings = SearchOptions.of({"model": model, "evalue": math.inf}), Holdings.open(database)
    with resources.workers().working() as workers:
        queries, pipeline = prepare_search(plan_search(holdings, holdings, options, "search"), options, workers)
        return fit_statistics(queries, pipeline.target, proteins, workers)


def calibrate(
    data: StrPath,
    output: StrPath,
    *,
    model: str = DEFAULT_MODEL,
    layers: Sequence[int] | None = None,
    sample: float = 1.0,
    steps: int = TRAINING_STEPS,
    statistics: bool = False,
    profile_head: bool = False,
    cache: StrPath | None = None,
    gpu: bool | None = None,
    threads: int | None = None,
) -> None:
    """Fit a calibration for `model` on the training files in the folder `data`, or only its `statistics`.

    With `profile_head`, fit what `--preset fast` needs instead.
    """
    require("torch", "torch")
    require("scipy", "torch")
    from plmdb.training.fitting import fit_calibration
    from plmdb.training.profiles import fit_profile_model
    from plmdb.training.states import StateCache

    if not 0.02 <= sample <= 1:
        raise UsageError("--sample must lie between 0.02 and 1")
    if statistics:
        with (
            write_bytes(output, "a calibration") as file,
            tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch,
        ):
            (folder := Path(cache or scratch)).mkdir(parents=True, exist_ok=True)
            file.write(
                records.to_bytes(
                    _fit_statistics(Path(data), model, sample, folder, Resources(gpu=gpu, threads=threads))
                )
            )
        return
    chosen = identified(find_model(model))
    network = load_network(chosen, choose_device(gpu))
    fit, depths = (fit_profile_model, _PROFILE_DEPTHS) if profile_head else (fit_calibration, _DEPTHS)
    layers = sorted(set(layers or [max(1, round(share * network.depth)) for share in depths]))
    if not 1 <= layers[0] <= layers[-1] <= network.depth:
        raise UsageError(f"--layers: {chosen.name} has the layers 1 to {network.depth}")
    with (
        write_bytes(output, "a calibration") as file,
        tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch,
        Workers(threads).working() as workers,
    ):
        states = StateCache(Path(cache or scratch), chosen, network, workers)
        states.folder.mkdir(parents=True, exist_ok=True)
        file.write(records.to_bytes(fit(Path(data), layers, sample, steps, states)))
