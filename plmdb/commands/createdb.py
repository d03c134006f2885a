import itertools
import logging
import os
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from plmdb.db.copying import copy_attributes, copy_domains, copy_records, with_attributes
from plmdb.db.domains import Domains
from plmdb.db.sequences import Sequences, SequenceWriter, writing_sequences
from plmdb.errors import PlmdbError, UsageError, require_genomes
from plmdb.memory import Size, threads_within
from plmdb.options import GeneCaller, GeneOptions, StrPath, TranslationTable, path_list
from plmdb.readers import mmseqs
from plmdb.readers.fasta import clean_sequence, read_fasta, warn_of
from plmdb.readers.genomes.formats import GenomeFormat, genome_files
from plmdb.readers.identifiers import short_id
from plmdb.readers.text import to_bytes
from plmdb.storage.writer import check_disk

log = logging.getLogger(__name__)

# MMseqs2 counts gaps and stops as residues. As X they keep its positions and lengths right.
_LETTERS_OR_X = bytes(code if chr(code) in string.ascii_letters else ord("X") for code in range(256))


class NoProteinsError(PlmdbError):
    """The inputs hold none."""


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


def _earlier_proteins(database: StrPath, names: list[str]) -> Sequences:
    earlier = Sequences.open(database)
    if "keys" in earlier.layer.arrays or mmseqs.is_mmseqs(names[0]):
        raise UsageError(f"{database}: --append cannot keep MMseqs2's keys; join two databases with concatdbs")
    return earlier


def _keep_annotations(earlier: Sequences, made: Sequences) -> None:
    domains = None
    with suppress(PlmdbError):  # those that were out of date stay so
        domains = Domains.find(earlier)
    if domains:
        copy_domains([(earlier, domains)], made, is_partial=True)
    with suppress(PlmdbError):
        copy_attributes(with_attributes([earlier]), made)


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


def createdb(
    inputs: StrPath | Sequence[StrPath],
    database: StrPath,
    *,
    append: bool = False,
    drop_embedded: bool = False,
    translation_table: TranslationTable | None = None,
    gene_caller: GeneCaller | None = None,
    split_memory_limit: Size = None,
) -> None:
    """Make a sequence database from protein FASTA files, `-` for standard input, genomes, or one MMseqs2 database.

    With `append`, the proteins that it has stay. Otherwise, embedded ones go only with `drop_embedded`.
    """
    threads_within(split_memory_limit, 1)
    names = path_list(inputs)
    if len(names) > 1 and any(map(mmseqs.is_mmseqs, names)):
        raise UsageError(
            "an MMseqs2 database keeps its keys, so it must be the only input; join several with concatdbs"
        )
    notes: Counter[str] = Counter()
    genomes, gene_options = genome_files(names), GeneOptions(translation_table, gene_caller)
    least_bytes = 0.8 * sum(os.path.getsize(name) for name in names if os.path.isfile(name) and name not in genomes)
    earlier = None
    with writing_sequences(database, notes, least_bytes, drop_embedded=drop_embedded) as writer:
        if append:  # read under the writer's lock, so that no other run's proteins are missed
            earlier = _earlier_proteins(database, names)
            check_disk(Path(database), least_bytes + earlier.layer.nbytes)
            copy_records([(earlier, range(len(earlier)))], writer)
        for is_genome, run in itertools.groupby(names, genomes.__contains__):
            if is_genome:  # together, as a GFF3 file needs its FASTA file
                _add_genomes({name: genomes[name] for name in run}, gene_options, writer, notes)
            else:
                for name in run:
                    _add_file(name, writer, notes)
        warn_of(notes, ", ".join(names))
        if not len(writer):
            raise NoProteinsError(f"{', '.join(names)}: no record holds a protein sequence; give a protein FASTA file")
    made = Sequences.open(database)
    log.info(
        "%s: %s proteins, %s residues",
        database if append else ", ".join(names),
        f"{len(made):,}",
        f"{len(made.residues):,}",
    )
    if earlier and earlier.layer.fingerprint != made.layer.fingerprint:
        _keep_annotations(earlier, made)
