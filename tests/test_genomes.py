"""Genomes as input, against the proteins that their publishers give."""

import gzip
from collections import Counter
from pathlib import Path

import pyrodigal
import pyrodigal_gv
import pytest
from Bio import SeqIO
from Bio.Seq import Seq
from hypothesis import given
from hypothesis import strategies as st

import plmdb
from benchmarks.common import read_proteins
from plmdb.readers.headers import Locus, locus_in, product_in

CODONS = {"M": "ATG", "K": "AAA", "L": "CTG", "W": "TGG", "E": "GAA", "*": "TAA"}


def proteins_of(*inputs, **options):
    plmdb.createdb(inputs, "DB", **options)
    database = plmdb.Database("DB")
    return {name: database[name].encode() for name in database.ids()}


def gff(bases, *features):
    lines = "".join("\t".join(["c", ".", *map(str, feature)]) + "\n" for feature in features)
    Path("in.gff").write_text(f"##gff-version 3\n{lines}##FASTA\n>c\n{bases}\n")
    return "in.gff"


@pytest.mark.parametrize("endings", [["gbff"], ["fna", "gff"]])
def test_e_coli_gives_its_published_proteins(data, endings):
    found = proteins_of(*(data / f"genomes/ecoli_K12_genomic.{ending}.gz" for ending in endings))
    assert Counter(found.values()) == Counter(read_proteins(data / "genomes/ecoli_K12_protein.faa.gz").values())
    assert plmdb.Database("DB").header("b0001") == (
        "b0001 thr operon leader peptide [contig=NC_000913.3] [strand=+] [start=190] [end=255] [locus_tag=b0001]"
    )


@pytest.mark.parametrize("kind", ["genbank", "embl"])
def test_a_chloroplasts_spliced_genes_give_its_proteins_with_and_without_translations(data, kind):
    published = Counter(read_proteins(data / "genomes/NC_000932.faa.gz").values())
    with gzip.open(data / "genomes/NC_000932.gb.gz", "rt") as file:
        SeqIO.write(record := SeqIO.read(file, "genbank"), "given", kind)
    given = proteins_of("given")
    assert Counter(given.values()) == published
    for feature in record.features:
        feature.qualifiers.pop("translation", None)
    SeqIO.write(record, "bare", kind)
    # RNA editing makes the start of ndhD, which no translation of the DNA can know.
    assert [(name, own[:1], given[name][:1]) for name, own in proteins_of("bare").items() if own != given[name]] == [
        ("ArthCp074", b"T", b"M")
    ]


def test_bare_dna_gives_pyrodigals_genes_however_it_is_saved(data):
    with gzip.open(data / "genomes/microviruses100.fna.gz", "rt") as file:
        records = list(SeqIO.parse(file, "fasta"))[:3]
    finder = pyrodigal_gv.ViralGeneFinder(meta=True)
    expected = {
        f"{record.id}_{number}": gene.translate(include_stop=False).encode()
        for record in records
        for number, gene in enumerate(finder.find_genes(bytes(record.seq)), 1)
    }
    Path("in.fna").write_text(
        "\ufeffMy phages\r\n" + "".join(f">{one.id} x\r\n{one.seq.lower()}\r\n\r\n" for one in records)
    )
    assert proteins_of("in.fna") == expected
    assert proteins_of("in.fna", translation_table=4) != expected


@pytest.mark.parametrize("caller", ["single", "meta", None])
def test_the_other_gene_callers_are_pyrodigals_and_a_chromosome_is_trained_on(data, caller):
    with gzip.open(data / "genomes/ecoli_K12_genomic.fna.gz", "rt") as file:
        bases = str(SeqIO.read(file, "fasta").seq[: 100_000 if caller else 500_000])
    Path("in.fna").write_text(f">c\n{bases}\n")
    finder = pyrodigal.GeneFinder(meta=caller == "meta")
    if caller != "meta":
        finder.train(bases)
    expected = [gene.translate(include_stop=False).encode() for gene in finder.find_genes(bases)]
    assert list(proteins_of("in.fna", gene_caller=caller).values()) == expected


@given(st.text("KLWE", min_size=2, max_size=20), st.data(), st.booleans())
def test_a_spliced_gene_is_the_same_on_either_strand_and_in_any_order_of_lines(body, data, is_reversed):
    coding = "".join(map(CODONS.get, f"M{body}*"))
    cut = data.draw(st.integers(1, len(coding) - 1))
    bases, exons = f"CC{coding[:cut]}GTAAG{coding[cut:]}C", [(3, 2 + cut, 0), (8 + cut, 7 + len(coding), -cut % 3)]
    if is_reversed:
        bases, exons = (
            Seq(bases).reverse_complement(),
            [(len(bases) + 1 - end, len(bases) + 1 - start, phase) for start, end, phase in exons],
        )
    strand = "+-"[is_reversed]
    lines = [("CDS", start, end, ".", strand, phase, "Parent=t;locus_tag=g") for start, end, phase in exons]
    assert proteins_of(
        gff(bases, ("mRNA", 1, len(bases), ".", strand, ".", "ID=t"), *data.draw(st.permutations(lines)))
    ) == {"g": f"M{body}".encode()}


def test_codes_starts_and_the_origin():
    def protein(bases, start, end, attributes="", phase=0, **options):
        return proteins_of(gff(bases, ("CDS", start, end, ".", "+", phase, f"ID=g;{attributes}")), **options)["g"]

    assert protein("TTGAAATGAGAATAA", 1, 15) == b"MKXE"
    assert protein("TTGAAATGAGAATAA", 1, 15, translation_table=4) == b"MKWE"
    assert protein("TTGAAATGAGAATAA", 1, 15, "transl_except=(pos:7..9%2Caa:Sec)") == b"MKUE"
    assert protein("TTGAAATAA", 1, 9, "start_range=.,1") == b"LK"
    assert protein("CTTGAAATAA", 1, 10, phase=1) == b"LK"
    assert protein("GAATAACCCATGAAA", 10, 21) == b"MKE"


def test_what_cannot_be_read_is_named(cli, data):
    dna = ">other\n" + "ACGTTGCAAT" * 5 + "\n"
    genbank = gzip.decompress((data / "genomes/NC_000932.gb.gz").read_bytes()).decode()
    for files, message in [
        (["##gff-version 3\nc\t.\tCDS\t1\t9\t.\t+\t0\tID=g\n", dna], "genes on c"),
        (['c\t.\tCDS\t1\t9\t.\t+\t0\tgene_id "g";\n', dna], "gffread"),
        (["other\t.\tCDS\t70\t99\t.\t+\t0\tID=g\n", dna], "gene g cannot be translated"),
        ([genbank[: len(genbank) // 3]], "not a whole genbank file"),
        ([genbank[:-5000]], "not a whole genbank file"),
        ([dna * 2000 + ">p\nMKLE\n"], "record p"),
    ]:
        for number, text in enumerate(files):
            Path(f"in{number}").write_text(text)
        assert message in cli.error("createdb", *(f"in{number}" for number in range(len(files))), "DB")
        assert not Path("DB").exists()


@pytest.mark.parametrize(
    ("header", "product"),
    [
        ("sp|P1|X_Y Protein [acyl] kinase OS=Homo sapiens OX=9606", "Protein [acyl] kinase"),
        ("WP_1.1 MULTISPECIES: Catalase [Escherichia coli]", "Catalase"),
        ("P1 Superoxide dismutase [Mn]", "Superoxide dismutase [Mn]"),
        ("UniRef50_P1 Lysin n=3 Tax=Viruses TaxID=1", "Lysin"),
        ("Q1 3.1.1.1~~~lys~~~Lysin~~~", "Lysin"),
        ("lcl|x [gene=a] [protein=Lysin] [location=1..9]", "Lysin"),
        ("c_1 # 3 # 95 # -1 # ID=1_1;partial=00", ""),
        ("alone", ""),
    ],
)
def test_the_product_in_a_header(header, product):
    assert product_in(header) == product


@given(st.text("ab [=];,é", max_size=12).map(lambda text: " ".join(text.split())), st.sampled_from(["", "tag"]))
def test_our_own_headers_give_back_their_product_and_locus(product, tag):
    header = f"gene {product} {Locus('c|1', '-', 4, 99, tag)}"
    assert (product_in(header), locus_in(header)) == (product, ("c|1", "-", 4, 99, tag))
