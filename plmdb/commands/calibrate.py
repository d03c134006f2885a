import tempfile
from collections.abc import Sequence
from pathlib import Path

from plmdb.db.layer import StrPath
from plmdb.errors import UsageError, require
from plmdb.exchange.streams import write_bytes
from plmdb.models import records
from plmdb.models.catalogue import find_model, identified
from plmdb.models.encoders import choose_device, load_encoder
from plmdb.options import DEFAULT_MODEL, TRAINING_STEPS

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
    encoder = load_encoder(chosen, choose_device(gpu))
    layers = sorted(set(layers or [max(1, round(share * encoder.depth)) for share in _DEPTHS]))
    if not 1 <= layers[0] <= layers[-1] <= encoder.depth:
        raise UsageError(f"--layers: {chosen.name} has the layers 1 to {encoder.depth}")
    with write_bytes(output) as file, tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch:
        states = StateCache(Path(cache or scratch), chosen, encoder, threads)
        states.folder.mkdir(parents=True, exist_ok=True)
        file.write(records.to_bytes(fit_calibration(Path(data), layers, sample, steps, states)))
