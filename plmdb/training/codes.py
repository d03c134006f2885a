"""Train the code head through the alignment score.

Each step aligns a batch of homologs, look-alikes and decoys all against all with the search's own
kernel. A score is a sum over its best path, so its gradient follows from that path alone.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch.nn import functional

from plmdb.models.heads import CODE_NORM, CodeHead, quantised_codes, unit
from plmdb.progress import progress
from plmdb.scoring.alignment import Aligner, Residues, Scoring
from plmdb.storage.checked import spans
from plmdb.training.corpus import Corpus, Rows, principal_axes
from plmdb.training.proteins import Protein

WIDTH = 64
# In units of a perfect match. Training would lower these until alignments ran past their domains.
SCORING = Scoring(*(round(value * CODE_NORM**2) for value in (0.012, 0.14, 0.55, 0.04)))
_REDUCED_WIDTH = 768
_SAMPLE_RESIDUES = 60_000
_BATCH_RESIDUES = 12_000
_LONGEST = 700
_TRACED_PAIRS = 250
_LOOK_ALIKES = 40
_SHARPNESS = 12
_REAL_WEIGHT = 0.9
_LEADER = 22


class _Batches:
    def __init__(self, corpus: Corpus, rows: Rows) -> None:
        self._rng, self._lengths = np.random.default_rng(0), corpus.lengths[rows]
        self.homologous = corpus.share("superfamilies", rows, rows)
        self.same_fold = corpus.share("folds", rows, rows)
        self.unrelated = corpus.unrelated(rows, rows)
        self._remote = self.same_fold & ~corpus.share("families", rows, rows)
        kinds = corpus.kinds[rows]
        relatives = self.homologous.sum(axis=1)
        self._anchors = np.where(relatives > 1, np.maximum(relatives, 1) ** -0.5, 0) * np.where(
            kinds == "full-length", 0.5, 1
        )
        self._anchors[kinds == "decoy"] = 0.15
        means = np.stack([corpus.states(row, slice(-1, None)).mean(axis=(0, 1)) for row in rows])
        means = unit((means - means.mean(axis=0)) / (means.std(axis=0) + 1e-6))
        self._look_alikes = np.argsort(-np.where(self.unrelated, means @ means.T, -1), axis=1)[:, :_LOOK_ALIKES]

    def draw(self) -> Rows:
        rng, chosen = self._rng, set()
        for anchor in rng.choice(len(self._anchors), 40, p=self._anchors / self._anchors.sum()):
            remote = self._remote[anchor] & (self.homologous[anchor] | (rng.random() < 0.3))
            pools = [np.flatnonzero(pool) for pool in (self.homologous[anchor], remote)]
            chosen |= {
                anchor,
                *(rng.choice(pool) for pool in pools if len(pool)),
                *rng.choice(self._look_alikes[anchor], 3),
            }
            if self._lengths[list(chosen)].sum() > _BATCH_RESIDUES:
                break
        return np.array(sorted(chosen))


def _ranking_loss(logits: torch.Tensor, batches: _Batches, batch: Rows) -> torch.Tensor:
    """Each homolog should beat the protein's own false hits and those of the whole batch."""
    unrelated, homologous, same_fold = (
        torch.from_numpy(table[np.ix_(batch, batch)])
        for table in (batches.unrelated, batches.homologous, batches.same_fold)
    )
    rivals = logits.masked_fill(~unrelated, -1e4).logsumexp(1)
    rivals = torch.logaddexp(rivals, rivals.logsumexp(0) - math.log(len(batch)))
    weights = (0.7 * homologous + 0.3 * same_fold).fill_diagonal_(0)
    weights /= weights.sum(1, keepdim=True).clamp(min=1)
    return (functional.softplus(rivals[:, None] - logits) * weights).sum() / weights.sum().clamp(min=1)


def _path_gradient(aligners: Sequence[Aligner], residues: Residues, offsets: Rows, slopes: NDArray[Any]) -> Any:
    """The loss's slope with respect to the product of each two residues, from the pairs that matter most."""
    sizes = np.abs(np.triu(slopes, 1))
    matter = (sizes >= np.sort(sizes, axis=None)[-min(_TRACED_PAIRS, sizes.size)]) & (sizes > 0)
    parts = [(np.zeros(0, np.float32), np.zeros(0, int), np.zeros(0, int))]
    for query in np.flatnonzero(matter.any(axis=1)).tolist():
        targets = np.flatnonzero(matter[query])
        traces = aligners[query].traces(residues, offsets[targets], np.diff(offsets)[targets])
        trace, *positions = traces.paired_positions(offsets[query], offsets[targets])
        parts.append((slopes[query, targets][trace], *positions))  # type: ignore[arg-type]
    values, first, second = map(np.concatenate, zip(*parts, strict=True))
    return sparse.coo_array((np.r_[values, values], (np.r_[first, second], np.r_[second, first])), (offsets[-1],) * 2)


def _step(
    codes: torch.Tensor, letters: NDArray[np.uint8], lengths: Rows, loss: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    offsets = np.r_[0, lengths.cumsum()]
    residues = Residues(letters, quantised_codes(codes.detach().numpy()))
    aligners = [SCORING.aligner(residues.part(*offsets[i : i + 2])) for i in range(len(lengths))]
    upper = np.zeros((len(lengths),) * 2, np.float32)
    for i, aligner in enumerate(aligners):
        upper[i, i + 1 :] = aligner.scores(residues, offsets[i + 1 : -1], lengths[i + 1 :]) / CODE_NORM**2
    scores = torch.tensor(upper, requires_grad=True)
    loss(scores + scores.T).backward()
    assert scores.grad is not None
    gradient = _path_gradient(aligners, residues, offsets, scores.grad.numpy()) @ codes.detach().numpy()
    codes.backward(torch.from_numpy(gradient))


class _StructureAlignments:
    """Teaches each residue to pick its structural partner out of the other protein."""

    def __init__(self, corpus: Corpus, rows: Rows, alignments: Sequence[tuple[str, str, Rows, Rows]]) -> None:
        proteins = [corpus.proteins[row] for row in rows]
        places = {protein.name: i for i, protein in enumerate(proteins) if protein.kind == "domain"}
        self._pairs = [
            (places[a], places[b], first, second)
            for a, b, first, second in alignments
            if a in places
            and b in places
            and first[-1] < len(proteins[places[a]].sequence)
            and second[-1] < len(proteins[places[b]].sequence)
        ]
        sizes = Counter(proteins[pair[0]].folds for pair in self._pairs)
        self._shares = np.array([sizes[proteins[pair[0]].folds] ** -0.7 for pair in self._pairs])
        self._rng = np.random.default_rng(0)

    def loss(self, codes_of: Callable[[Sequence[int]], torch.Tensor], lengths: Rows) -> torch.Tensor:
        pairs = [self._pairs[i] for i in self._rng.choice(len(self._pairs), 12, p=self._shares / self._shares.sum())]
        members = [place for pair in pairs for place in pair[:2]]
        codes = functional.normalize(codes_of(members), dim=1).split(lengths[members].tolist())
        losses = []
        for (*_, first, second), own, other in zip(pairs, codes[::2], codes[1::2], strict=True):
            logits = own @ other.T * _SHARPNESS
            losses += [-logits.log_softmax(axis)[first, second].mean() for axis in (0, 1)]
        return torch.stack(losses).mean()


def _residues_for_weights(
    proteins: Sequence[Protein], states: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Residues known to be real or to be added junk. Ranking alone leaves the junk too much weight."""
    chosen, labels = [], []
    for protein, own in zip(proteins, states, strict=True):
        if protein.kind == "domain" or protein.real_parts is not None:
            every = 4 if protein.kind == "domain" else 1
            chosen.append(own[::every])
            labels.append(protein.is_real()[::every])
            if protein.kind == "made":  # signal peptides and tags are short, and would hardly count
                chosen += [own[:_LEADER]] * 12
                labels += [protein.is_real()[:_LEADER]] * 12
    return torch.cat(chosen), torch.from_numpy(np.concatenate(labels)).float()


def train_code_head(
    corpus: Corpus, rows: Rows, alignments: Sequence[tuple[str, str, Rows, Rows]], steps: int
) -> CodeHead:
    rows = rows[corpus.lengths[rows] <= _LONGEST]
    rng = np.random.default_rng(0)
    every = max(1, corpus.lengths[rows].sum() // _SAMPLE_RESIDUES)
    sample = np.concatenate([corpus.states(row)[rng.integers(every) :: every].copy() for row in rows])
    sample = sample.reshape(len(sample), -1)
    centre, spread = sample.mean(axis=0), sample.std(axis=0) + 1e-6
    deviations, axes = principal_axes((sample - centre) / spread, _REDUCED_WIDTH)
    scales = deviations**-0.5 / np.sqrt(deviations.mean())
    reduction = torch.from_numpy(axes * scales / spread[:, None])
    origin = torch.from_numpy(centre) @ reduction
    reduced = [(torch.from_numpy(corpus.states(row)).flatten(1) @ reduction - origin).half() for row in rows]

    # It starts as whitened PCA, with every residue at the same weight.
    start = np.eye(len(scales), WIDTH + 1, dtype=np.float32) / (deviations * scales)[:, None]
    start[:, WIDTH] = 0
    projection = torch.tensor(start, requires_grad=True)
    bias = torch.tensor([0.0] * WIDTH + [2.0], requires_grad=True)
    ranking = torch.tensor([5.0, 2.0], requires_grad=True)
    optimiser = torch.optim.Adam([{"params": [projection, bias], "lr": 1e-3}, {"params": [ranking], "lr": 1e-2}])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: min(1, (s + 1) / 20) * (1 - s / (steps + 1)))
    batches = _Batches(corpus, rows)

    structures = _StructureAlignments(corpus, rows, alignments)

    def codes_of(batch: Any) -> torch.Tensor:
        projected = torch.cat([reduced[i] for i in batch]).float() @ projection + bias
        return functional.normalize(projected[:, :-1], dim=1) * projected[:, -1:].sigmoid()

    labelled, is_real = _residues_for_weights([corpus.proteins[row] for row in rows], reduced)

    def weight_loss() -> torch.Tensor:
        drawn = torch.from_numpy(rng.integers(len(is_real), size=1500))
        logits = labelled[drawn].float() @ projection[:, -1] + bias[-1]
        return 2 * functional.binary_cross_entropy_with_logits(logits, _REAL_WEIGHT * is_real[drawn])

    def learn(batch: Rows) -> None:
        (structures.loss(codes_of, corpus.lengths[rows]) + weight_loss()).backward()
        codes = codes_of(batch)
        lengths = corpus.lengths[rows[batch]]
        sizes = torch.tensor(-np.log(1 / lengths + 1 / 400), dtype=torch.float32)

        def loss(scores: torch.Tensor) -> torch.Tensor:
            return _ranking_loss(ranking[0] * scores.log1p() - ranking[1] * (sizes[:, None] + sizes), batches, batch)

        _step(codes, corpus.letters[spans(corpus.offsets[rows[batch]], lengths)], lengths, loss)

    with progress("Training the codes", steps, "steps") as bar:
        for _ in range(steps):
            optimiser.zero_grad()
            learn(batches.draw())
            optimiser.step()
            schedule.step()
            bar.update()
    learned = projection.detach()
    return CodeHead((reduction @ learned).numpy(), (bias.detach() - origin @ learned).numpy())
