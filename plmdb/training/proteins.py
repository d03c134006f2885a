"""The labelled proteins that a calibration is fitted on, in two halves with no fold in common."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from plmdb.readers.fasta import read_fasta
from plmdb.readers.pfam import read_families
from plmdb.readers.text import read_text
from plmdb.readers.tmscores import read_tm_scores
from plmdb.training import decoys

# SCOPe files these under different folds although they are widely held to be related.
RELATED_FOLDS = [{"c.2", "c.3", "c.4", "c.5", "c.27", "c.28", "c.30", "c.31"}, {"b.66", "b.67", "b.68", "b.69", "b.70"}]


@dataclass(frozen=True)
class Protein:
    """Sharing a superfamily makes two proteins homologs; sharing no fold makes them unrelated.

    Pfam's families stand in for superfamilies, and its clans for folds. Labels from SCOPe
    say nothing about those from Pfam. A decoy has neither, and is unrelated to everything.
    """

    name: str
    sequence: bytes
    kind: str  # domain, made (from domains), full-length or decoy
    half: int
    families: frozenset[str] = frozenset()
    superfamilies: frozenset[str] = frozenset()
    folds: frozenset[str] = frozenset()
    real_parts: tuple[bytes, ...] | None = None  # if it was made with tags or simple stretches: the rest

    def is_real(self) -> np.ndarray:
        """For each residue, whether it is not part of a tag or simple stretch that was added."""
        real = np.full(len(self.sequence), self.real_parts is None)
        for part in self.real_parts or ():
            real[self.sequence.find(part) :][: len(part)] = True
        return real


def read_labelled(path: Path) -> list[tuple[str, str, bytes]]:
    """Id, label and sequence, from headers like `>id label`."""
    return [
        (name.decode(), header.split()[1].decode(), sequence)
        for records in read_fasta(path, Counter())
        for name, header, sequence in zip(*records, strict=True)
    ]


def scope_level(label: str, depth: int) -> str:
    return ".".join(label.split(".")[:depth])


def merged_fold(label: str) -> str:
    fold = scope_level(label, 2)
    return next((min(group) for group in RELATED_FOLDS if fold in group), fold)


def halves(folds: Iterable[str]) -> dict[str, int]:
    """Deal the folds, largest first, to whichever half is smaller."""
    sizes, half = [0, 0], {}
    for fold, size in Counter(folds).most_common():
        half[fold] = int(sizes[1] < sizes[0])
        sizes[half[fold]] += size
    return half


def scope_domains(data: Path, share: float, rng: Generator) -> list[Protein]:
    """A sample keeps relatives together, four at a time, so that it still has homologous pairs."""
    records = read_labelled(data / "scope/train.fasta")
    half = halves(merged_fold(label) for _, label, _ in records)
    members = defaultdict(list)
    for row in rng.permutation(len(records)):
        members[scope_level(records[row][1], 3)].append(row)
    groups = [rows[start : start + 4] for rows in members.values() for start in range(0, len(rows), 4)]
    kept = sorted(row for group in groups if rng.random() < share for row in group)
    domains = []
    for name, label, sequence in (records[row] for row in kept):
        family, superfamily, fold = (frozenset([x]) for x in (label, scope_level(label, 3), merged_fold(label)))
        domains.append(Protein(name, sequence, "domain", half[merged_fold(label)], family, superfamily, fold))
    return domains


def full_length_proteins(data: Path, share: float, rng: Generator) -> list[Protein]:
    records = read_labelled(data / "pfam/multidomain_train.fasta")
    clan_of = read_families(data / "pfam/Pfam-A.clans.tsv").clans
    families = [frozenset(label.split(",")) for _, label, _ in records]
    clans = [frozenset(clan_of.get(family, family) for family in own) for own in families]
    of_test_folds = set(re.sub("#.*", "", Path(__file__).with_name("like_test_folds.txt").read_text()).split())
    half = halves(map(min, clans))
    chosen = {family for family in sorted(set(map(min, families))) if rng.random() < share}
    return [
        Protein(name, sequence, "full-length", half[min(folds)], own, own, folds)
        for (name, _, sequence), own, folds in zip(records, families, clans, strict=True)
        if min(own) in chosen and of_test_folds.isdisjoint([name, *folds])
    ]


def _joined(parts: Sequence[Protein], rng: Generator) -> Protein:
    linkers = [decoys.stretch(rng, 4, 50) for _ in parts]
    sequence = b"".join(part.sequence + linker for part, linker in zip(parts, linkers, strict=True))
    labels = {
        level: frozenset().union(*(getattr(part, level) for part in parts))
        for level in ("families", "superfamilies", "folds")
    }
    return Protein(
        "+".join(part.name for part in parts),
        sequence,
        "made",
        parts[0].half,
        real_parts=tuple(p.sequence for p in parts),
        **labels,
    )


def made_proteins(domains: Sequence[Protein], rng: Generator) -> list[Protein]:
    """What SCOPe lacks: long proteins, fragments, tags and tails, and sequences with no fold."""
    made = []
    for half in (0, 1):
        own = [domain for domain in domains if domain.half == half]

        def some(count: int, pool: Sequence[Protein] = own) -> list[Protein]:
            return [pool[i] for i in rng.integers(len(pool), size=count)]

        for domain in some(len(own) // 20):
            sequence = decoys.decorated(rng, domain.sequence)
            made.append(replace(domain, kind="made", sequence=sequence, real_parts=(domain.sequence,)))
        for domain in some(len(own) // 20):
            length = int(rng.integers(15, 90))
            start = rng.integers(max(len(domain.sequence) - length, 1))
            made.append(replace(domain, kind="made", sequence=domain.sequence[start : start + length]))
        made += [_joined(some(int(rng.integers(2, 11))), rng) for _ in range(len(own) // 75)]
        made += [
            Protein("decoy", decoys.stretch(rng, 30, 500), "decoy", half, real_parts=()) for _ in range(len(own) // 20)
        ]
        made += [Protein("decoy", decoys.shuffled(rng, p.sequence), "decoy", half) for p in some(len(own) // 40)]
    return made


def peptides(domains: Sequence[Protein], rng: Generator) -> list[Protein]:
    """Pieces of 8 to 30 residues."""
    pieces = []
    for domain in (domains[i] for i in rng.integers(len(domains), size=len(domains) // 6)):
        length = int(rng.integers(8, 31))
        start = rng.integers(max(len(domain.sequence) - length, 1))
        pieces.append(replace(domain, kind="made", sequence=domain.sequence[start : start + length]))
    return pieces


def training_proteins(data: Path, share: float) -> list[list[Protein]]:
    """The three sources, each a sample of about `share` of the whole."""
    domains = scope_domains(data, share, np.random.default_rng(0))
    made = made_proteins(domains, np.random.default_rng(1))
    return [domains, made, full_length_proteins(data, share, np.random.default_rng(2))]


def structures(data: Path, share: float) -> list[Protein]:
    """The proteins between which TM-scores of all sizes are known."""
    scored = {name for pair in read_tm_scores(data / "scope/tmscores_train.tsv.gz") for name in pair[:2]}
    with read_text(data / "scope/calpha_train.tsv.gz") as file:
        rows = [line.split("\t")[:3] for line in file if line.partition("\t")[0] in scored]
    rng = np.random.default_rng(3)
    return [
        Protein(name, sequence.upper().encode(), "domain", 0, folds=frozenset([merged_fold(label)]))
        for name, label, sequence in rows
        if rng.random() < share
    ]


def structure_alignments(data: Path) -> list[tuple[str, str, np.ndarray, np.ndarray]]:
    """Two domains, and the positions in each that TM-align puts within 5 angstroms."""
    alignments = []
    with read_text(data / "scope/tmalign_train.tsv.gz") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            steps = np.array([*"".join(kind * int(count) for count, kind in re.findall(r"(\d+)(\D)", row["cigar"]))])
            first, second = ((np.cumsum(steps != other) - 1)[steps == "P"] for other in "ID")
            alignments.append((row["id1"], row["id2"], first, second))
    return alignments
