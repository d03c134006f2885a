"""Find the genes of bare contigs with Pyrodigal."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyrodigal
import pyrodigal_gv
from Bio.SeqFeature import AfterPosition, BeforePosition, SeqFeature, SimpleLocation

from plmdb.errors import PlmdbError
from plmdb.options import GeneOptions
from plmdb.readers.genomes.gff import SOURCE

log = logging.getLogger(__name__)

_CHROMOSOME, _LARGEST_GENOME = 500_000, 16_000_000  # bases: few viruses have the one, and few bacteria the other


def _finder(read: Callable[[], Iterable[Any]], options: GeneOptions, path: str) -> Any:
    caller, table, lengths = options.gene_caller, options.translation_table, list(map(len, read()))
    bins = [own for own in pyrodigal_gv.METAGENOMIC_BINS if table in (None, own.training_info.translation_table)]
    if not caller:
        is_one_genome = max(lengths) >= _CHROMOSOME and sum(lengths) <= _LARGEST_GENOME
        caller = "single" if is_one_genome or not bins else "viral"
    log.info("%s: calling genes with --gene-caller %s", path, caller)
    if caller != "single":
        if caller == "meta":
            bins = [own for own in pyrodigal.METAGENOMIC_BINS if table in (None, own.training_info.translation_table)]
        if not bins:
            raise PlmdbError(f"--gene-caller {caller} has no model for translation table {table}; use single")
        return pyrodigal.GeneFinder(meta=True, metagenomic_bins=pyrodigal.MetagenomicBins(bins))
    finder = pyrodigal.GeneFinder()
    try:
        finder.train(*(bytes(record.seq) for record in read()), translation_table=table or 11)
    except ValueError as error:
        raise PlmdbError(f"{path}: genes cannot be learned from it ({error}); give an annotated genome") from error
    return finder


def _feature(gene: Any, name: str) -> Any:
    start = BeforePosition(gene.begin - 1) if gene.partial_begin else gene.begin - 1
    end = AfterPosition(gene.end) if gene.partial_end else gene.end
    qualifiers = {"locus_tag": name, "transl_table": str(gene.translation_table), SOURCE: "Pyrodigal"}
    qualifiers["translation"] = gene.translate(include_stop=False)
    return SeqFeature(
        SimpleLocation(start, end, gene.strand), "CDS", qualifiers={key: [value] for key, value in qualifiers.items()}
    )


def with_genes(read: Callable[[], Iterable[Any]], options: GeneOptions, path: str) -> Iterator[Any]:
    """The records that `read` gives each time that it is called. Genes are named as Prodigal names them."""
    finder = _finder(read, options, path)
    for record in read():
        names = (f"{record.id}_{number}" for number in itertools.count(1))
        record.features += map(_feature, finder.find_genes(bytes(record.seq)), names)
        yield record
