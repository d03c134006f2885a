import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from plmdb.commands._inputs import Extras, add_inputs
from plmdb.db.attributes import ALIGNMENTS, ATTRIBUTES, write_attributes
from plmdb.db.coordinates import write_coordinates
from plmdb.db.copying import (
    copied_attributes,
    copied_points,
    copy_attributes,
    copy_domains,
    copy_records,
    with_attributes,
    with_coordinates,
)
from plmdb.db.domains import Domains
from plmdb.db.sequences import Sequences, writing_sequences
from plmdb.errors import PlmdbError, UsageError
from plmdb.memory import Size, threads_within
from plmdb.options import GeneCaller, GeneOptions, StrPath, TranslationTable, path_list
from plmdb.readers import mmseqs
from plmdb.readers.fasta import warn_of
from plmdb.readers.genomes.formats import genome_files
from plmdb.storage.digests import fingerprint
from plmdb.storage.layer import is_current, manifest_path
from plmdb.storage.writer import check_disk, remove_layer

log = logging.getLogger(__name__)


class NoProteinsError(PlmdbError):
    """The inputs hold none."""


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


def _write_points(extras: Extras, earlier: Sequences | None, made: Sequences) -> None:
    kept, points = [], extras.points.finish()
    with suppress(PlmdbError):  # those that were out of date stay so
        kept = with_coordinates([earlier] if earlier else [])
    if extras.chains or kept:
        places = (extras.chains.get(made.id(row)) for row in range(len(made)))
        write_coordinates(
            made, (points[at.rows] if at else copied_points(kept, made, row) for row, at in enumerate(places))
        )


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

    A PDB or mmCIF file, or a folder of them, gives an entry for each protein chain, with its coordinates.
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
    earlier = None
    with writing_sequences(database, notes, least_bytes, drop_embedded=drop_embedded) as writer:
        if append:  # read under the writer's lock, so that no other run's proteins are missed
            earlier = _earlier_proteins(database, names)
            check_disk(Path(database), least_bytes + earlier.layer.nbytes)
            copy_records([(earlier, range(len(earlier)))], writer)
        extras = add_inputs(names, genomes, gene_options, msa, writer, notes)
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
    _write_members(extras.members, earlier, made)
    _write_points(extras, earlier, made)
    if earlier and earlier.layer.fingerprint != made.layer.fingerprint:
        _keep_annotations(earlier, made)
