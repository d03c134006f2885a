"""Each kind of input, into a sequence layer."""

import itertools
import logging
import os
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from plmdb.batching import batched
from plmdb.db.sequences import SequenceWriter
from plmdb.errors import PlmdbError, require_genomes
from plmdb.options import GeneOptions
from plmdb.readers import mmseqs
from plmdb.readers.alignments import alignment_files, is_stockholm, read_alignments
from plmdb.readers.fasta import clean_sequence, read_fasta
from plmdb.readers.genomes.formats import GenomeFormat
from plmdb.readers.identifiers import short_id, some_of
from plmdb.readers.structures import read_structures, structure_files
from plmdb.readers.text import to_bytes
from plmdb.storage.scratch import Spool

log = logging.getLogger(__name__)

# MMseqs2 counts gaps and stops as residues. As X they keep its positions and lengths right.
_LETTERS_OR_X = bytes(code if chr(code) in string.ascii_letters else ord("X") for code in range(256))
_CHAIN_RESIDUES_AT_ONCE = 2**20


class StoredChain(NamedTuple):
    rows: slice  # of `Extras.points`
    digest: int


class Extras(NamedTuple):
    """What the inputs hold besides sequences, by the proteins' ids."""

    members: dict[bytes, str]  # the other rows of an alignment
    chains: dict[bytes, StoredChain]
    points: Spool


def _import_mmseqs(path: str, writer: SequenceWriter, notes: Counter[str]) -> None:
    entries = mmseqs.read_sequences(path)
    while batch := list(itertools.islice(entries, 10_000)):
        notes.update("left out as empty" for *_, residues in batch if not residues)
        notes.update(
            "with other characters than letters, which became X"
            for *_, letters in batch
            if letters and not letters.isalpha()
        )
        records = [
            (
                short_id(header.split()[0]),
                header,
                clean_sequence(residues.translate(_LETTERS_OR_X), f"{path}: key {key}", notes),
                key,
            )
            for key, header, residues in batch
            if residues
        ]
        if records:
            writer.add(path, *zip(*records, strict=True))


def _add_file(name: str, writer: SequenceWriter, notes: Counter[str]) -> None:
    if mmseqs.is_mmseqs(name):
        _import_mmseqs(name, writer, notes)
        return
    is_empty = True
    for records in read_fasta("-" if name == "stdin" else name, notes):
        writer.add(name, *records)
        is_empty = False
    if is_empty:
        log.warning("%s: is empty", name)


def _add_genomes(
    files: Mapping[str, GenomeFormat], options: GeneOptions, writer: SequenceWriter, notes: Counter[str]
) -> None:
    require_genomes()
    from plmdb.readers.genomes.contigs import read_contigs
    from plmdb.readers.genomes.genes import GeneReader

    read_genes = GeneReader(options.translation_table, notes)
    for path, contigs in itertools.groupby(read_contigs(files, options), lambda contig: contig[0]):
        genes = (gene for _, record in contigs for gene in read_genes(record, path))
        while batch := [(to_bytes(gene.name), gene.header, gene.protein) for gene in itertools.islice(genes, 10_000)]:
            writer.add(path, *zip(*batch, strict=True))


def _add_families(source: str, writer: SequenceWriter, notes: Counter[str], members: dict[bytes, str]) -> None:
    files = alignment_files(source)
    if files and (others := [to_bytes(name) for name in os.listdir(source) if str(Path(source, name)) not in files]):
        log.warning(
            "%s: left out %d files that are not named like alignments: %s", source, len(others), some_of(others)
        )
    for family in (family for path in files or [source] for family in read_alignments(path, notes)):
        name = to_bytes(family.name)
        writer.add(source, [name], [to_bytes(f"{family.name} {family.description}".strip())], [family.sequence])
        members[name] = b" ".join(family.members).decode()


def _add_structures(source: str, writer: SequenceWriter, notes: Counter[str], extras: Extras) -> None:
    if others := alignment_files(source):
        log.warning("%s: holds structures, so its %d files of sequences are left out", source, len(others))
    for chains in batched(read_structures(source, notes), lambda chain: len(chain.sequence), _CHAIN_RESIDUES_AT_ONCE):
        ids = [to_bytes(chain.id) for chain in chains]
        headers = [to_bytes(f"{chain.id} {chain.title}".strip()) for chain in chains]
        writer.add(source, ids, headers, [chain.sequence for chain in chains])
        for name, chain in zip(ids, chains, strict=True):
            rows = slice(extras.points.rows, extras.points.rows + len(chain.sequence))
            digest = xxhash.xxh3_64_intdigest(chain.coordinates.tobytes())
            if extras.chains.setdefault(name, StoredChain(rows, digest)).digest != digest:
                raise PlmdbError(f"{source}: two different structures are named {chain.id}; rename one of the files")
            extras.points.append(chain.coordinates)


def add_inputs(
    names: Sequence[str],
    genomes: Mapping[str, GenomeFormat],
    options: GeneOptions,
    msa: bool,
    writer: SequenceWriter,
    notes: Counter[str],
) -> Extras:
    extras = Extras({}, {}, Spool(np.float32, None, (3,)))
    for is_genome, run in itertools.groupby(names, genomes.__contains__):
        if is_genome:  # together, as a GFF3 file needs its FASTA file
            _add_genomes({name: genomes[name] for name in run}, options, writer, notes)
            continue
        for name in run:
            if not msa and structure_files(name):
                _add_structures(name, writer, notes, extras)
            elif msa or alignment_files(name) or is_stockholm(name):
                _add_families(name, writer, notes, extras.members)
            else:
                _add_file(name, writer, notes)
    return extras
