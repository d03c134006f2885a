import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from plmdb.commands._training import TrainingFolder, training_folder
from plmdb.commands.calibrate import check_sample, chosen_layers
from plmdb.embedding.proteins import Embedder
from plmdb.encoders.checkpoints import EsmCheckpoint, read_esm
from plmdb.encoders.encoder import Encoder
from plmdb.encoders.files import Model, is_t5, locate
from plmdb.encoders.networks import choose_device, load_network
from plmdb.encoders.registry import find_model, identified
from plmdb.errors import PlmdbError, UsageError, require
from plmdb.models import records
from plmdb.models.calibration import IN_MODEL_FOLDER, Calibration, Teaching
from plmdb.options import DEFAULT_MODEL, DISTILLED_RESIDUES, DISTILLING_RATE, STUDENT_START, StrPath, path_list
from plmdb.storage.atomic import replacing
from plmdb.storage.digests import fingerprint

if TYPE_CHECKING:
    from plmdb.training.distilling.student import Student


def _start(model: Model, layers: Sequence[int] | None) -> tuple[EsmCheckpoint, list[int]]:
    if is_t5(path := locate(model)) or not (checkpoint := read_esm(path)).shape.rotary:
        raise UsageError(f"--model: a student starts from an ESM-2 model, and {model.name} is none")
    if not layers and (encoder := Encoder.new(model, None)).is_calibrated:
        layers = encoder.calibration.layers.tolist()
    return checkpoint, chosen_layers(layers, checkpoint.shape.depth)


def _lessons(
    data: Path, unlabelled: list[str], residues: int, sample: float, seed: int, folder: TrainingFolder
) -> list[list[bytes]]:
    from plmdb.training.distilling import curriculum, lessons

    proteins, held_out = curriculum.structure_sequences(data, sample)
    distinct = curriculum.one_of_each_cluster(
        folder.database("structures", proteins).sequences, held_out, folder.workers
    )
    stream = curriculum.curriculum(distinct, folder.databases.open(unlabelled).sequences, seed)
    size = min(residues, lessons.LESSON_RESIDUES)
    return list(itertools.islice(lessons.lessons_of(stream, size), round(residues / size)))


def _save_draft(
    student: "Student", teacher: Encoder, data: Path, sample: float, draft: Path, folder: TrainingFolder
) -> Calibration:
    """It can embed, and has its teacher's significance."""
    from plmdb.training.distilling.saving import heads_of, save_layers
    from plmdb.training.fitting import fit_predictors
    from plmdb.training.states import StateCache

    draft.mkdir(exist_ok=True)
    save_layers(student, draft)
    model, taught = find_model(str(draft)), teacher.calibration
    heads = heads_of(student, taught.heads)
    states = StateCache(folder.path, model, load_network(model, student.device), folder.workers)
    teaching = taught.teaching or Teaching(teacher.model.source, taught.space.name, taught.significance)
    calibration = replace(
        taught,
        weights=model.weights,
        layers=student.layers,
        heads=heads,
        mean_predictor=fit_predictors(data, sample**0.5, student.layers.tolist(), heads, states)[1],
        teaching=teaching,
    )
    (draft / IN_MODEL_FOLDER).write_bytes(records.to_bytes(calibration))
    return calibration


def _with_significance(
    calibration: Calibration, draft: Path, data: Path, sample: float, folder: TrainingFolder
) -> Calibration:
    """Fitted on the folds that the code space was not."""
    from plmdb.training.corpus import Relations
    from plmdb.training.proteins import training_proteins
    from plmdb.training.significance import Encoded, fit_significance

    proteins = [protein for source in training_proteins(data, sample) for protein in source if protein.half == 1]
    queries, target = folder.both_sides("held-out", [protein.sequence for protein in proteins], str(draft), None)
    assert queries.coded
    assert target.embedding
    assert calibration.teaching
    by_teacher, by_student = (Encoded.of(target.sequences, side) for side in (queries.coded, target.embedding))
    with_teacher, alone = (
        fit_significance(Relations(proteins), side, by_student, calibration.heads.scoring, folder.workers)
        for side in (by_teacher, by_student)
    )
    return replace(calibration, significance=alone, teaching=replace(calibration.teaching, significance=with_teacher))


def distil(
    data: StrPath,
    output: StrPath,
    *,
    proteins: StrPath | Sequence[StrPath],
    model: str = STUDENT_START,
    teacher: str = DEFAULT_MODEL,
    layers: Sequence[int] | None = None,
    residues: int = DISTILLED_RESIDUES,
    rate: float = DISTILLING_RATE,
    sample: float = 1.0,
    seed: int = 0,
    cache: StrPath | None = None,
    gpu: bool | None = None,
    threads: int | None = None,
) -> None:
    """Train `model` on the unlabelled `proteins` to write into the code space of `teacher`, and save it as a folder.

    `data` is the folder of training files. A run that was stopped goes on when it is started again.
    """
    torch = require("torch", "torch")
    require("scipy", "torch")
    from plmdb.training.distilling.lessons import Teacher
    from plmdb.training.distilling.student import Student
    from plmdb.training.distilling.trainer import Trainer

    check_sample(sample)
    if residues < 5000 or not 0 < rate < 1 or seed < 0:
        raise UsageError("--residues must be at least 5000, --rate between 0 and 1, and --seed not negative")
    if Path(output).exists():
        raise PlmdbError(f"{output}: is there already, and databases may need it; choose another name")
    start, encoder = identified(find_model(model)), Encoder.new(identified(find_model(teacher)), "calibrated")
    checkpoint, layers = _start(start, layers)
    work = Path(cache or f"{Path(output)}.plmdb-work").absolute()
    with replacing(output, durable=True) as scratch, training_folder(work, output, gpu, threads) as folder:
        torch.set_num_threads(folder.workers.threads)
        lessons = _lessons(Path(data), path_list(proteins), residues, sample, seed, folder)
        teach = Teacher(Embedder(encoder, gpu=gpu), work, folder.workers)
        run = f"student-{fingerprint(start.weights, layers, rate, list(map(teach.name_of, lessons)))}"
        student = Student(checkpoint, layers, choose_device(gpu))
        Trainer(student, teach.examples(lessons[0]), rate).train(lessons, teach.examples, work / f"{run}.state")
        calibration = _save_draft(student, encoder, Path(data), sample, work / run, folder)
        calibration = _with_significance(calibration, work / run, Path(data), sample, folder)
        provenance = (
            f"plmdb distil --model {start.name} --teacher {encoder.model.name} --layers {','.join(map(str, layers))} "
            f"--residues {residues} --rate {rate:g} --sample {sample:g} --seed {seed}"
        )
        shutil.copytree(work / run, scratch)
        (scratch / IN_MODEL_FOLDER).write_bytes(records.to_bytes(replace(calibration, provenance=provenance)))
    if not cache:
        shutil.rmtree(work)
