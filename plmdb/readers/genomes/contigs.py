"""One way in for nucleotide FASTA, GenBank, EMBL, and GFF3 with its FASTA."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from Bio import BiopythonWarning, SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from plmdb.errors import PlmdbError
from plmdb.options import GeneOptions
from plmdb.readers.genomes.calling import with_genes
from plmdb.readers.genomes.formats import GenomeFormat
from plmdb.readers.genomes.gff import read_features
from plmdb.readers.text import read_text

_NOT_A_BASE = re.compile("[^ACGTNRYKMSWBDHVX]")


def _fasta_records(lines: Iterable[str], path: str) -> Iterator[Any]:
    """Biopython's own reader takes neither a title nor comments."""
    tidied = (line.strip('\ufeff" \t\n') for line in lines if not line.startswith((";", "#")))
    header = ""
    for is_header, run in itertools.groupby(tidied, lambda line: line.startswith(">")):
        if is_header:
            *_, header = run
        elif header and (bases := re.sub(r"[\s\d-]+", "", "".join(run)).upper().replace("U", "T")):
            name, description = [*header[1:].split(None, 1), "", ""][:2]
            if not name or _NOT_A_BASE.search(bases):
                raise PlmdbError(
                    f"{path}: record {name}: not a named nucleotide sequence; keep proteins in a file of their own"
                )
            yield SeqRecord(Seq(bases), name, name, description, annotations={"molecule_type": "DNA"})


def _fasta(path: str) -> Iterator[Any]:
    with read_text(path) as file:
        yield from _fasta_records(file, path)


def _flat_file(path: str, kind: str) -> Iterator[Any]:
    with read_text(path) as file:
        records = SeqIO.parse(file, kind)
        while True:
            try:
                with warnings.catch_warnings(action="ignore", category=BiopythonWarning):
                    warnings.filterwarnings("error", "Premature end|Expected sequence length")
                    record = next(records, None)
            except (ValueError, AssertionError, IndexError, BiopythonWarning) as error:
                raise PlmdbError(f"{path}: not a whole {kind} file ({error}); export it again") from error
            if record is None:
                return
            yield record


def _annotated(records: Iterable[Any], features: dict[str, list[Any]]) -> Iterator[Any]:
    for record in records:
        record.features = features.pop(record.id, [])
        yield record


def read_contigs(files: Mapping[str, GenomeFormat], options: GeneOptions) -> Iterator[tuple[str, Any]]:
    """Each record, with the file that has its sequence. Genes are called in a file of which none are known."""
    features: dict[str, list[Any]] = {}
    for path in (path for path, kind in files.items() if kind == "gff"):
        with read_text(path) as file:
            features |= read_features(file, path)
            yield from ((path, record) for record in _annotated(_fasta_records(file, path), features))
    for path, kind in files.items():
        if kind == "gff":
            continue
        read = partial(_fasta, path) if kind == "fasta" else partial(_flat_file, path, kind)
        if kind == "fasta" and features and any(record.id in features for record in read()):
            records = _annotated(read(), features)
        elif kind != "fasta" and any(feature.type == "CDS" for record in read() for feature in record.features):
            records = read()
        elif kind != "fasta" and not all(
            r.seq.defined and r.annotations.get("molecule_type") != "protein" for r in read()
        ):
            raise PlmdbError(f"{path}: has neither genes nor bases; export it with its sequence, or proteins as FASTA")
        elif "gff" in files.values() and features:
            continue  # its contigs have other names, which is said below
        else:
            records = with_genes(read, options, path)
        yield from ((path, record) for record in records)
    if features:
        raise PlmdbError(
            f"{', '.join(files)}: the GFF3 has genes on {next(iter(features))}, "
            "which no FASTA record is named; give its FASTA file too"
        )
