from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plmdb.commands._training import TrainingFolder, training_folder
from plmdb.encoders.networks import choose_device, load_network
from plmdb.encoders.registry import find_model, identified
from plmdb.errors import UsageError, require
from plmdb.models import records
from plmdb.options import DEFAULT_MODEL, TRAINING_STEPS, StrPath
from plmdb.readers.kinds import Kind
from plmdb.readers.tmscores import read_tm_scores
from plmdb.writers.files import write_bytes

_DEPTHS = (3 / 6, 4 / 6, 5 / 6)  # the last layers serve the training task, and tell less about folds
_PROFILE_DEPTHS = (5 / 6, 1)  # but that task is to predict letters


def chosen_layers(layers: Sequence[int] | None, depth: int, shares: Sequence[float] = _DEPTHS) -> list[int]:
    layers = sorted(set(layers or [max(1, round(share * depth)) for share in shares]))
    if not 1 <= layers[0] <= layers[-1] <= depth:
        raise UsageError(f"--layers: the model has the layers 1 to {depth}")
    return layers


def check_sample(sample: float) -> None:
    if not 0.02 <= sample <= 1:
        raise UsageError("--sample must lie between 0.02 and 1")


def _fit_statistics(data: Path, model: str, query_model: str | None, sample: float, folder: TrainingFolder) -> Any:
    from plmdb.training.statistics import fit_statistics, labelled_proteins

    proteins = labelled_proteins(data, sample)
    sides = folder.both_sides("labelled", [protein.sequence for protein in proteins], model, query_model)
    return fit_statistics(*sides, proteins, folder.workers)


def _fit_ss_predictor(data: Path, model: str, sample: float, folder: TrainingFolder) -> Any:
    """On the chains, and on the domains that a calibration's own predictor has."""
    from plmdb.training import chains, predictor, proteins

    domains, whole = proteins.structures(data, sample**0.5), chains.read_chains(data, sample)
    scored = read_tm_scores(data / "scope/tmscores_train.tsv.gz")
    pairs, scores = predictor.indexed_pairs(scored, {domain.name: row for row, domain in enumerate(domains)})
    of_chains = chains.chosen_pairs(whole)
    scores = np.r_[scores, chains.tm_scores(whole, of_chains, folder.path, folder.workers.threads)]
    sequences = [domain.sequence for domain in domains] + [chain.sequence for chain in whole]
    _, target = folder.both_sides("scored", sequences, model, model)
    rows, pairs = np.arange(len(target)), np.r_[pairs, of_chains + len(domains)]
    vectors, lengths = target.whole_vectors(rows), target.lengths(rows)
    return predictor.train_predictor(target.encoder.vector_kind, vectors, lengths, pairs, scores)


def calibrate(
    data: StrPath,
    output: StrPath,
    *,
    model: str = DEFAULT_MODEL,
    query_model: str | None = None,
    layers: Sequence[int] | None = None,
    sample: float = 1.0,
    steps: int = TRAINING_STEPS,
    statistics: bool = False,
    profile_head: bool = False,
    ss_predictor: bool = False,
    cache: StrPath | None = None,
    gpu: bool | None = None,
    threads: int | None = None,
) -> None:
    """Fit a calibration for `model` on the training files in the folder `data`, or only its `statistics`.

    With `profile_head`, fit what `--preset fast` needs instead, and with `ss_predictor` an SS-predictor.
    """
    require("torch", "torch")
    require("scipy", "torch")
    from plmdb.training.fitting import fit_calibration
    from plmdb.training.profiles import fit_profile_model
    from plmdb.training.states import StateCache

    check_sample(sample)
    if query_model and not statistics:
        raise UsageError("--query-model goes with --statistics, which belong to a pair of models")
    if statistics + profile_head + ss_predictor > 1:
        raise UsageError("--statistics, --profile-head and --ss-predictor exclude each other")
    kind: Kind = "an SS-predictor" if ss_predictor else "a calibration"
    with write_bytes(output, kind) as file, training_folder(cache, output, gpu, threads) as folder:
        if statistics:
            file.write(records.to_bytes(_fit_statistics(Path(data), model, query_model, sample, folder)))
            return
        if ss_predictor:
            file.write(records.to_bytes(_fit_ss_predictor(Path(data), model, sample, folder)))
            return
        chosen = identified(find_model(model))
        network = load_network(chosen, choose_device(gpu))
        fit, depths = (fit_profile_model, _PROFILE_DEPTHS) if profile_head else (fit_calibration, _DEPTHS)
        states = StateCache(folder.path, chosen, network, folder.workers)
        file.write(
            records.to_bytes(fit(Path(data), chosen_layers(layers, network.depth, depths), sample, steps, states))
        )
