import itertools
import logging
import os
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from plmdb.db.attributes import ALIGNMENTS, ATTRIBUTES, write_attributes
from plmdb.db.copying import copied_attributes, copy_attributes, copy_domains, copy_records, with_attributes
from plmdb.db.domains import Domains
from plmdb.db.sequences import Sequences, SequenceWriter, writing_sequences
from plmdb.errors import PlmdbError, UsageError, require_genomes
from plmdb.memory import Size, threads_within
from plmdb.options import GeneCaller, GeneOptions, StrPath, TranslationTable, path_list
from plmdb.readers import mmseqs
from plmdb.readers.alignments import alignment_files, is_stockholm, read_alignments
from plmdb.readers.fasta import clean_sequence, read_fasta, warn_of
from plmdb.readers.genomes.formats import GenomeFormat, genome_files
from plmdb.readers.identifiers import short_id
from plmdb.readers.text import to_bytes
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import is_current, manifest_path
from plmdb.storage.writer import check_disk, remove_layer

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
        copy_attributes(with_attributes([earlier], ATTRIBUTES), made)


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
    for family in (family for path in alignment_files(source) or [source] for family in read_alignments(path, notes)):
        name = to_bytes(family.name)
        writer.add(source, [name], [to_bytes(f"{family.name} {family.description}".strip())], [family.sequence])
        members[name] = b" ".join(family.members).decode()


def _write_members(members: Mapping[bytes, str], earlier: Sequences | None, made: Sequences) -> None:
    kept, database = with_attributes([earlier] if earlier else [], ALIGNMENTS), made.layer.database
    if members or kept:
        identity = fingerprint(
            made.layer.fingerprint, [*members.values()], [stored.layer.fingerprint for _, stored in kept]
        )
        rows = (
            [members.get(made.id(row)) or copied_attributes(kept, made, row).get("members", "")]
            for row in range(len(made))
        )
        if not is_current(database, ALIGNMENTS, identity):
            write_attributes(made, identity, ["members"], rows, ALIGNMENTS)
    elif manifest_path(database, ALIGNMENTS).exists():
        remove_layer(database, ALIGNMENTS)


def createdb(
    inputs: StrPath | Sequence[StrPath],
    database: StrPath,
    *,
    append: bool = False,
    drop_embedded: bool = False,
    msa: bool = False,
    translation_table: TranslationTable | None = None,
    gene_caller: GeneCaller | None = None,
    split_memory_limit: Size = None,
) -> None:
    """Make a sequence database from protein FASTA files, `-` for standard input, genomes, or one MMseqs2 database.

    A folder of alignments or a Stockholm file gives an entry for each family, and with `msa` every file does.
    With `append`, the proteins that it has stay. Otherwise, embedded ones go only with `drop_embedded`.
    """
    threads_within(split_memory_limit, 1)
    names = path_list(inputs)
    if len(names) > 1 and any(map(mmseqs.is_mmseqs, names)):
        raise UsageError(
            "an MMseqs2 database keeps its keys, so it must be the only input; join several with concatdbs"
        )
    notes: Counter[str] = Counter()
    genomes, gene_options = {} if msa else genome_files(names), GeneOptions(translation_table, gene_caller)
    least_bytes = 0.8 * sum(os.path.getsize(name) for name in names if os.path.isfile(name) and name not in genomes)
    earlier, members = None, dict[bytes, str]()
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
                    if msa or alignment_files(name) or is_stockholm(name):
                        _add_families(name, writer, notes, members)
                    else:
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
    _write_members(members, earlier, made)
    if earlier and earlier.layer.fingerprint != made.layer.fingerprint:
        _keep_annotations(earlier, made)
