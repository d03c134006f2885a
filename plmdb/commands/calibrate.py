import tempfile
from collections.abc import Sequence
from pathlib import Path

from plmdb.encoders.networks import choose_device, load_network
from plmdb.encoders.registry import find_model, identified
from plmdb.errors import UsageError, require
from plmdb.models import records
from plmdb.options import DEFAULT_MODEL, TRAINING_STEPS, StrPath
from plmdb.parallel import Workers
from plmdb.writers.files import write_bytes

_DEPTHS = (3 / 6, 4 / 6, 5 / 6)  # the last layers serve the training task, and tell less about folds


def calibrate(
    data: StrPath,
    output: StrPath,
    *,
    model: str = DEFAULT_MODEL,
    layers: Sequence[int] | None = None,
    sample: float = 1.0,
    steps: int = TRAINING_STEPS,
    cache: StrPath | None = None,
    gpu: bool | None = None,
    threads: int | None = None,
) -> None:
    """Fit a calibration for `model` on the training files in the folder `data`."""
    require("torch", "torch")
    require("scipy", "torch")
    from plmdb.training.fitting import fit_calibration
    from plmdb.training.states import StateCache

    if not 0.02 <= sample <= 1:
        raise UsageError("--sample must lie between 0.02 and 1")
    chosen = identified(find_model(model))
    network = load_network(chosen, choose_device(gpu))
    layers = sorted(set(layers or [max(1, round(share * network.depth)) for share in _DEPTHS]))
    if not 1 <= layers[0] <= layers[-1] <= network.depth:
        raise UsageError(f"--layers: {chosen.name} has the layers 1 to {network.depth}")
    with (
        write_bytes(output, "a calibration") as file,
        tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch,
        Workers(threads).working() as workers,
    ):
        states = StateCache(Path(cache or scratch), chosen, network, workers)
        states.folder.mkdir(parents=True, exist_ok=True)
        file.write(records.to_bytes(fit_calibration(Path(data), layers, sample, steps, states)))
