"""Train a profile head: first to predict the letters of homologs, and then to tell homologs from all else."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from plmdb.kernels.forward import GAP_COLUMNS
from plmdb.kernels.simd import TABLE_WORDS
from plmdb.models.profiles import LETTERS, ProfileHead, excess
from plmdb.progress import progress
from plmdb.readers.text import read_text
from plmdb.scoring.alignment import MASKED, Proteins, Residues
from plmdb.scoring.letters import LetterProfile
from plmdb.scoring.predicted import AMINO_ACIDS, NAT, UNKNOWN, USUAL_SHARES, WIDTH, background_nats, log_sums
from plmdb.training.alignment_sums import add_gradient
from plmdb.training.corpus import Corpus, Rows
from plmdb.training.proteins import structure_alignments
from plmdb.training.states import StateCache

_HIDDEN, _DROPOUT = 256, 0.2
_LETTER_SCALE = 4
_FIRST_GAPS = (-3.6, -0.6, -3.6, -0.6)  # log odds
_RESIDUES_PER_STEP = 768
_QUERIES_PER_STEP, _RELATIVES, _UNRELATED, _TRACED = 8, 8, 248, 5
_LONGEST = 400  # residues of a protein that is compared
_RATE, _COLUMN_WEIGHT = 1.5e-4, 1.0
_TEMPERATURE = 1.5  # nats
_AMINO_ACIDS = torch.from_numpy(AMINO_ACIDS.astype(np.int64))
_LOG_SHARES = torch.from_numpy(np.log(USUAL_SHARES)).float()


class _Columns(NamedTuple):
    """Residues, and how often each amino acid stands in their place among homologs."""

    states: Sequence[NDArray[Any]]  # of each layer
    letters: NDArray[np.uint8]
    counts: NDArray[np.float32]
    known: Rows


def _chain_columns(data: Path, share: float, layers: Sequence[int], cache: StateCache) -> _Columns:
    with read_text(data / "chains/train.tsv.gz") as file:
        chains = [row["seq"].encode() for row in csv.DictReader(file, delimiter="\t")]
    chains = chains[: round(share * len(chains))]
    letters = np.frombuffer(b"".join(chains), np.uint8)
    shares = np.square(np.load(data / "chains/train.npz")["profile"][: len(letters)] / np.float32(255))
    return _Columns(cache.states(chains, layers), letters, shares, np.flatnonzero(shares.sum(axis=1)))


def _structure_columns(data: Path, corpus: Corpus, rows: Rows, states: Sequence[NDArray[Any]]) -> _Columns:
    row_of = {corpus.proteins[row].name: row for row in rows if corpus.kinds[row] == "domain"}
    counts = np.zeros((len(states[0]), LETTERS), np.float32)
    for *names, first, second in structure_alignments(data):
        if all(name in row_of for name in names):
            first, second = (corpus.offsets[row_of[name]] + at for name, at in zip(names, (first, second), strict=True))
            counts[first, corpus.letters[second] - MASKED] += 1
            counts[second, corpus.letters[first] - MASKED] += 1
    counts = counts[:, AMINO_ACIDS]
    totals = counts.sum(axis=1, keepdims=True)
    # A large family's many alignments say much the same.
    return _Columns(states, corpus.letters, counts / totals.clip(1) ** 0.6, np.flatnonzero(totals))


class _Network(torch.nn.Module):
    """`ProfileHead`, on standardised states."""

    def __init__(self, sample: torch.Tensor) -> None:
        super().__init__()
        self.centre, self.scale = sample.float().mean(0).bfloat16(), (1 / sample.float().std(0).clamp(0.5)).bfloat16()
        self.first, self.second = (
            torch.nn.Linear(sample.shape[1], WIDTH + 1 + _HIDDEN),
            torch.nn.Linear(_HIDDEN, WIDTH + 1, bias=False),
        )
        with torch.no_grad():
            self.first.weight[: WIDTH + 1] = self.first.bias[: WIDTH + 1] = self.second.weight[len(AMINO_ACIDS) :] = 0
            self.first.bias[len(AMINO_ACIDS) : WIDTH] = torch.tensor(_FIRST_GAPS)

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The log shares of the amino acids, the gaps' log odds, and what is added to every letter's."""
        with torch.autocast("cpu", torch.bfloat16):
            projected = (
                functional.linear((inputs - self.centre) * self.scale, self.first.weight).float() + self.first.bias
            )
            hidden = functional.dropout(projected[:, WIDTH + 1 :].relu(), _DROPOUT)
            outputs = projected[:, : WIDTH + 1] + self.second(hidden).float()
        letters, gaps, shift = outputs.split([len(AMINO_ACIDS), len(GAP_COLUMNS), 1], dim=1)
        return (letters + _LOG_SHARES).log_softmax(1), gaps, shift

    def head(self, layers: Sequence[int]) -> ProfileHead:
        weights = (self.first.weight * self.scale.float()).T.detach()
        by_letter = _LETTER_SCALE * weights[-LETTERS:] + self.first.bias.detach() - self.centre.float() @ weights
        output = self.second.weight.T.detach().numpy()
        return ProfileHead(np.array(layers), weights[:-LETTERS].half().numpy(), by_letter.numpy(), output)


def _inputs(states: Sequence[NDArray[Any]], letters: NDArray[np.uint8]) -> torch.Tensor:
    own = functional.one_hot(torch.from_numpy((letters - MASKED).astype(np.int64)), LETTERS) * _LETTER_SCALE
    return torch.cat([*(torch.tensor(layer).bfloat16() for layer in states), own.bfloat16()], dim=1)


def _column_loss(network: _Network, columns: _Columns, rng: np.random.Generator) -> torch.Tensor:
    chosen = np.sort(rng.choice(columns.known, _RESIDUES_PER_STEP))
    log_shares, _, _ = network(_inputs([layer[chosen] for layer in columns.states], columns.letters[chosen]))
    counts = torch.from_numpy(columns.counts[chosen])
    return -(log_shares * counts).sum() / counts.sum()


class _Searches:
    """Each step searches a few queries against their relatives and many unrelated proteins, decoys among them."""

    def __init__(self, corpus: Corpus, rows: Rows, rng: np.random.Generator) -> None:
        self._corpus, self._rows, self._rng = corpus, rows[corpus.lengths[rows] <= _LONGEST], rng
        self._proteins = Proteins(Residues.plain(corpus.letters), corpus.offsets[:-1], corpus.lengths)
        self._related = corpus.share("superfamilies", self._rows, self._rows) & ~np.eye(len(self._rows), dtype=bool)
        self._unrelated = corpus.unrelated(self._rows, self._rows)
        # Large superfamilies must not be all that it learns from.
        chances = np.where(
            corpus.kinds[self._rows] == "decoy",
            0.5,
            self._related.any(axis=1) / self._related.sum(axis=1).clip(1) ** 0.5,
        )
        self._chances = chances / chances.sum()

    def _log_odds(self, network: _Network, row: int) -> torch.Tensor:
        """As `PredictedProfile` has them."""
        letters = self._corpus.letters[self._corpus.offsets[row] : self._corpus.offsets[row + 1]]
        log_shares, gaps, shift = network(_inputs(list(self._corpus.states(row).swapaxes(0, 1)), letters))
        table, background = (
            torch.full((len(letters), TABLE_WORDS), UNKNOWN / NAT),
            background_nats(LetterProfile.of(letters)),
        )
        table[:, _AMINO_ACIDS] = log_shares - _LOG_SHARES + shift - torch.from_numpy(background).float()
        table[:, GAP_COLUMNS[0] :], table[:, 0] = gaps.clamp(-8, -1 / NAT), -torch.inf
        return table

    def _gradient(self, odds: NDArray[np.float32], targets: Rows, weights: NDArray[Any]) -> NDArray[Any]:
        """From a few of the relatives and a few of the others, drawn by how much they matter."""
        gradient = np.zeros(odds.shape)
        for side in (weights.clip(0), weights.clip(max=0)):
            if abs(total := side.sum()) > 1e-4:
                for row, count in zip(
                    *np.unique(self._rng.choice(targets, _TRACED, p=side / total), return_counts=True), strict=True
                ):
                    letters = self._corpus.letters[self._corpus.offsets[row] : self._corpus.offsets[row + 1]]
                    add_gradient(odds, letters, total * count / _TRACED, gradient)
        return gradient

    def loss(self, network: _Network) -> torch.Tensor:
        """Only its gradient means anything. A relative must beat its query's false hits, and those of the others."""
        rng, lengths, searches = self._rng, self._corpus.lengths, []
        for place in rng.choice(len(self._rows), _QUERIES_PER_STEP, p=self._chances):
            relatives = rng.permutation(self._rows[self._related[place]])[:_RELATIVES]
            targets = np.r_[relatives, rng.choice(self._rows[self._unrelated[place]], _UNRELATED)]
            table = self._log_odds(network, self._rows[place])
            odds = table.detach().exp().numpy()
            scores = excess(log_sums(odds, self._proteins.take(targets)), len(table), lengths[targets])
            searches.append((table, odds, targets, torch.tensor(scores, requires_grad=True)))
        scaled = [scores / _TEMPERATURE for *_, scores in searches]
        false = torch.stack([scores[-_UNRELATED:].logsumexp(0) for scores in scaled])
        bars = torch.logaddexp(false, false.logsumexp(0) - np.log(len(false))) + 1
        misses = [
            functional.softplus(bar - scores[:-_UNRELATED]).log1p() for bar, scores in zip(bars, scaled, strict=True)
        ]
        (torch.stack([miss.sum() / max(len(miss), 1) for miss in misses]).mean() + 0 * bars.sum()).backward()
        terms = (
            (table[:, 1:] * torch.from_numpy(self._gradient(odds, targets, scores.grad.numpy())[:, 1:])).sum()
            for table, odds, targets, scores in searches
            if scores.grad is not None
        )
        return torch.stack(list(terms)).sum()


def _optimise(network: _Network, loss: Callable[[], torch.Tensor], steps: int, rate: float, description: str) -> None:
    groups: list[dict[str, Any]] = [
        {"params": [network.first.weight, network.second.weight]},
        {"params": [network.first.bias], "lr": 3e-3, "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 30, 1 - step / steps))
    with progress(description, steps, "steps") as bar:
        for _ in range(steps):
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()
            schedule.step()
            bar.update()


def train_profile_head(
    data: Path, corpus: Corpus, rows: Rows, layers: Sequence[int], share: float, steps: int, cache: StateCache
) -> ProfileHead:
    """On these rows of a corpus that begins with its domains, and on a `share` of the chains."""
    torch.manual_seed(0)
    rng, domains = (
        np.random.default_rng(0),
        [protein.sequence for protein in corpus.proteins if protein.kind == "domain"],
    )
    chains = _chain_columns(data, share, layers, cache)
    structures = _structure_columns(data, corpus, rows, cache.states(domains, layers))
    network, searches = (
        _Network(_inputs([layer[:20_000] for layer in chains.states], chains.letters[:20_000])),
        _Searches(corpus, rows, rng),
    )

    def column_loss() -> torch.Tensor:
        return _column_loss(network, chains, rng) + 0.5 * _column_loss(network, structures, rng)

    _optimise(network, column_loss, 2 * steps, 1e-3, "Learning columns")
    _optimise(
        network,
        lambda: searches.loss(network) + _COLUMN_WEIGHT * _column_loss(network, chains, rng),
        steps,
        _RATE,
        "Learning to search",
    )
    return network.head(layers)
