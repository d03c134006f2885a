import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from plmdb.annotation.genome import Namer, annotate_feature, fasta_records, forget_annotation, page_summary, table_rows
from plmdb.commands._work_folder import work_folder
from plmdb.errors import PlmdbError, UsageError, require_genomes
from plmdb.keywords import AnnotateKeywords, spelled_out
from plmdb.options import GeneOptions, SearchOptions, StrPath, path_list
from plmdb.readers.fasta import warn_of
from plmdb.readers.genomes.formats import genome_files
from plmdb.readers.kinds import Kind
from plmdb.readers.text import to_bytes
from plmdb.searching.preparing import plan_search, prepare_search
from plmdb.writers.columns import Rows
from plmdb.writers.files import refuse_overwrite, write_bytes
from plmdb.writers.html import html_report

log = logging.getLogger(__name__)

_EVALUE = 0.01  # a genome has thousands of genes, and a false name outlives its table
_KINDS: dict[str, Kind] = {
    "tsv": "text",
    "html": "text",
    "faa": "FASTA sequences",
    "gff": "annotations",
    "gbk": "other sequences",
}


def _stem(path: str) -> str:
    return re.sub(r"(\.plmdb)?\.\w+$", "", re.sub(r"\.(gz|bz2|xz|zst)$", "", Path(path).name)).strip("-") or "proteins"


def _read_genome(paths: Sequence[str], options: GeneOptions) -> tuple[list[Any], list[Any]]:
    """Its records, without what an earlier run added, and its genes."""
    require_genomes()
    from plmdb.readers.genomes.contigs import read_contigs
    from plmdb.readers.genomes.genes import GeneReader

    notes: Counter[str] = Counter()
    read_genes, records, genes = GeneReader(options.translation_table, notes), [], list[Any]()
    for path, record in read_contigs(genome_files(paths), options):
        for feature in record.features:
            forget_annotation(feature)
        records.append(record)
        genes += read_genes(record, path)
    warn_of(notes, ", ".join(paths))
    if not genes:
        raise PlmdbError(f"{', '.join(paths)}: has no genes")
    return records, genes


def _genome_texts(records: Sequence[Any]) -> dict[str, Iterable[str]]:
    from plmdb.writers.genomes import genbank_text, gff_lines

    return {"gbk": map(genbank_text, records), "gff": gff_lines(records)}


@spelled_out
def easy_annotate(
    genome: StrPath | Sequence[StrPath],
    target: StrPath,
    output: StrPath,
    tmp: StrPath | None = None,
    **keywords: Unpack[AnnotateKeywords],
) -> None:
    """Name a genome's genes, and write NAME.plmdb.tsv, .gff, .gbk, .faa and .html into the folder `output`.

    Proteins are named too, but give no .gff and .gbk.
    """
    if keywords.get("evalue") is None:
        keywords["evalue"] = _EVALUE
    paths, options = path_list(genome), SearchOptions.of(keywords)
    is_genome = bool(genome_files(paths))
    if is_genome and len(genome_files(paths)) < len(set(paths)):
        raise UsageError("give either a genome's files or proteins, not both")
    outputs = {end: Path(output, f"{_stem(paths[0])}.plmdb.{end}") for end in list(_KINDS)[: None if is_genome else 3]}
    for path in outputs.values():
        refuse_overwrite(path, *paths, target)
    records, genes = _read_genome(paths, GeneOptions.of(keywords)) if is_genome else ([], [])
    with options.resources.workers().working() as workers, work_folder(tmp, keywords) as folder, ExitStack() as stack:
        target_db = folder.open(path_list(target), keywords.get("attributes"))
        if is_genome:
            proteins = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{_stem(paths[0])}.faa")
            proteins.write_bytes(b"".join(b">%s\n%s\n" % (gene.header, gene.protein) for gene in genes))
            paths = [str(proteins)]
        plan, namer = plan_search(folder.open(paths), target_db, options, "search"), Namer(target_db.sequences)
        Path(output).mkdir(parents=True, exist_ok=True)
        files = {end: stack.enter_context(write_bytes(path, _KINDS[end])) for end, path in outputs.items()}
        queries, pipeline = prepare_search(plan, options, workers, others=folder.databases())
        sequences = queries.sequences
        hits = pipeline.search(
            queries, range(len(queries)), workers, {"tm_score"} if plan.scoring == "plmalign" else set()
        )

        batches = (Rows(sequences, target_db.sequences, batch, mmseqs=False) for batch in hits)
        files["html"].writelines(html_report(namer.naming(batches), partial(page_summary, sequences, namer)))
        for gene in genes:
            row = sequences.row(to_bytes(gene.name))
            annotate_feature(gene.feature, gene.product, gene.protein, [] if row is None else namer.parts[row])
        texts: dict[str, Iterable[str]] = {
            "tsv": ("\t".join(map(str, row)) + "\n" for row in table_rows(sequences, namer)),
            "faa": fasta_records(sequences, namer),
        }
        for end, lines in (texts | _genome_texts(records) if is_genome else texts).items():
            files[end].writelines(map(to_bytes, lines))
    log.info("%s: %s of %s genes have a named hit", output, f"{sum(map(bool, namer.parts)):,}", f"{len(namer.parts):,}")
