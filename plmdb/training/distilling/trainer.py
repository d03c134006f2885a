"""Train a student on its teacher's answers: the squared errors of the codes and of the vectors."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from plmdb.batching import batched
from plmdb.models.heads import CODE_NORM
from plmdb.progress import progress
from plmdb.storage.atomic import replacing
from plmdb.training.distilling.lessons import Example
from plmdb.training.distilling.student import Student

_BATCH_RESIDUES = 1600
_HEAD_RATE = 3e-4
_WARM_UP = 0.02  # of the run
_RIDGE = 0.003
_SAVE_SECONDS = 240
_WHITENED_LOSS, _MEAN_LOSS, _WEIGHT_LOSS = 0.5, 3.0, 1.0  # beside 1 for the codes' directions


class Targets(NamedTuple):
    directions: torch.Tensor  # at unit variance
    weights: torch.Tensor
    whitened: torch.Tensor

    @classmethod
    def of(cls, examples: Sequence[Example], device: str) -> "Targets":
        codes = torch.from_numpy(np.concatenate([example.codes for example in examples])).to(device) / CODE_NORM
        whitened = torch.from_numpy(np.concatenate([example.whitened for example in examples])).to(device).float()
        directions = functional.normalize(codes) * codes.shape[1] ** 0.5
        return cls(directions, codes.norm(dim=1, keepdim=True).clamp(max=1), whitened)


def _pooling(examples: Sequence[Example], weights: torch.Tensor) -> torch.Tensor:
    """[protein, residue]: gives each protein's weighted mean."""
    parts = (weights[:, 0] + 1e-3).split([len(example.protein) for example in examples])
    return torch.block_diag(*(part / part.sum() for part in parts))


def _batches(examples: Sequence[Example]) -> list[list[Example]]:
    return list(batched(examples, lambda example: len(example.protein), _BATCH_RESIDUES))


def _ridge(inputs: torch.Tensor, outputs: torch.Tensor) -> list[torch.Tensor]:
    """A projection, and the centre of the inputs that it takes."""
    centred = inputs - (centre := inputs.mean(0))
    products = centred.T @ centred + _RIDGE * len(inputs) * torch.eye(len(centre), device=inputs.device)
    return [torch.linalg.solve(products, centred.T @ outputs), centre]


class Trainer:
    def __init__(self, student: Student, first_lesson: Sequence[Example], rate: float) -> None:
        """The heads start as ridge fits, so that the first steps do not harm the layers."""
        self.student, targets = student, Targets.of(first_lesson, student.device)
        with torch.no_grad():
            states = torch.cat([student.states([own.protein for own in batch]) for batch in _batches(first_lesson)])
        self._spread = targets.whitened.square().mean().sqrt()
        self._mean_spread = (_pooling(first_lesson, targets.weights) @ targets.whitened).square().mean().sqrt()
        code_outputs = torch.cat([targets.directions, targets.weights.logit(0.02)], dim=1)
        codes, centre = _ridge(states.flatten(1), code_outputs)
        whitened, whitened_centre = _ridge(states[:, -1], targets.whitened / self._spread)
        heads = {"codes": codes, "code_bias": code_outputs.mean(0) - centre @ codes}
        heads |= {"whitened": whitened, "whitened_centre": whitened_centre}
        student.heads = {name: values.contiguous().requires_grad_() for name, values in heads.items()}
        self._rates = rate, _HEAD_RATE
        groups = [{"params": list(tensors.values())} for tensors in (student.body, student.heads)]
        self._optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        self._tensors = student.body | student.heads

    def loss(self, batch: Sequence[Example]) -> torch.Tensor:
        targets, answers = Targets.of(batch, self.student.device), self.student([own.protein for own in batch])
        errors = answers.whitened - targets.whitened / self._spread
        pooling = _pooling(batch, targets.weights)
        mean_errors = (pooling @ errors * self._spread / self._mean_spread).square().mean(1)
        lengths = pooling.count_nonzero(dim=1)
        weight_loss = functional.binary_cross_entropy_with_logits(answers.codes[:, -1:], targets.weights)
        return (
            ((answers.codes[:, :-1] - targets.directions).square() * targets.weights).mean()
            + _WHITENED_LOSS * errors.square().mean()
            + _MEAN_LOSS * (mean_errors * lengths).sum() / lengths.sum()
            + _WEIGHT_LOSS * weight_loss
        )

    def _learn(self, batch: Sequence[Example], share_done: float) -> float:
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * min((share_done + 1e-4) / _WARM_UP, 1 - share_done)
        self._optimiser.zero_grad()
        (loss := self.loss(batch)).backward()
        self._optimiser.step()
        return loss.item()

    def _save(self, path: Path, lessons_done: int) -> None:
        saved = {"lessons": torch.tensor(lessons_done), **self._tensors}
        for name, tensor in self._tensors.items():
            saved |= {f"{name}/{part}": values for part, values in self._optimiser.state[tensor].items()}
        with replacing(path) as scratch:
            save_file(saved, scratch)

    @torch.no_grad()
    def _resume(self, path: Path) -> int:
        """The number of lessons done."""
        saved = load_file(path, self.student.device)
        for name, tensor in self._tensors.items():
            tensor.copy_(saved[name])
            parts = (key for key in saved if key.startswith(f"{name}/"))
            self._optimiser.state[tensor] = {key.removeprefix(f"{name}/"): saved[key].clone() for key in parts}
        return int(saved["lessons"])

    def train(
        self, lessons: Sequence[Sequence[bytes]], examples_of: Callable[[Sequence[bytes]], list[Example]], state: Path
    ) -> None:
        """It goes on from the file `state`, and ends with the same weights as a run that was never stopped."""
        first, last_saved = self._resume(state) if state.exists() else 0, time.monotonic()
        with progress("Training", sum(map(len, itertools.chain(*lessons[first:]))), "residues") as bar:
            for done, lesson in enumerate(lessons[first:], first):
                batches = _batches(examples_of(lesson))
                shares = (done + np.arange(len(batches)) / len(batches)) / len(lessons)
                losses = list(map(self._learn, batches, shares.tolist()))
                bar.set_postfix(loss=f"{np.mean(losses):.3f}", refresh=False)
                bar.update(sum(map(len, lesson)))
                if time.monotonic() - last_saved > _SAVE_SECONDS or done + 1 == len(lessons):
                    self._save(state, done + 1)
                    last_saved = time.monotonic()
