"""easy-annotate, the names that it gives, and a target's attributes."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from Bio import SeqIO
from Bio.Data.CodonTable import standard_dna_table
from Bio.Seq import Seq
from conftest import EXAMPLES, MODEL, program
from selenium.webdriver.support.ui import WebDriverWait

from benchmarks.common import read_proteins
from plmdb.annotation.naming import Evidence, calls_of, is_informative, product_of
from plmdb.commands.easy_annotate import _genome_texts, _read_genome
from plmdb.options import GeneOptions
from plmdb.training.decoys import mutated

ODD = 'Protéine "A", B; C=5% <b>'
FILES = [f"phage.plmdb.{end}" for end in ("faa", "gbk", "gff", "html", "tsv")]


def hit(product, bits, start=0, end=100, identity=0.5, probability=1.0, coverage=1.0):
    return Evidence(0, product, bits, probability, identity, start, end, coverage)


@pytest.mark.parametrize(
    ("hits", "product"),
    [
        ([hit("hypothetical protein", 100), hit("Holin", 90)], "Holin"),
        ([hit("Kinase", 100), hit("Portal protein", 95), hit("Probable portal protein", 90)], "Portal protein"),
        ([hit("Kinase", 100), hit("Portal protein", 50), hit("Portal protein", 50)], "Kinase"),
        ([hit("Portal protein", 60, identity=0.24)], "Portal family protein"),
        ([hit("Endolysin", 60, coverage=0.2)], "protein sharing a domain with Endolysin"),
        ([hit("Holin", 60, end=40)], "Holin family protein"),
        ([hit("Acetyl-CoA carboxylase", 40, identity=0.12)], "protein with the fold of Acetyl-CoA carboxylase"),
        ([hit("C", 90, 66, 100), hit("B kinase", 80, 30, 68), hit("A lyase", 70, 0, 33)], "A lyase / B kinase / C"),
        ([hit("Uncharacterized protein ORF12", 300)], "hypothetical protein"),
    ],
)
def test_a_name_comes_from_agreement_and_is_worded_by_its_level(hits, product):
    assert product_of(calls_of(hits, 100)) == product


def test_what_says_nothing():
    empty = ["", "ORF12", "Gene product 4.5", "Protein gp17", "DUF123 domain-containing protein", "Putative protein"]
    assert [name for name in empty if is_informative(name)] == []
    assert all(map(is_informative, ["Holin", "Capsid protein gp23", "30S ribosomal protein S4", "Protein kinase"]))


@pytest.fixture
def phage(data):
    """`phage.gff`, with a near copy, a fusion of three, a named gene and an orphan; and `target.fasta`."""
    rng, codons = (
        np.random.default_rng(0),
        {letter: codon for codon, letter in standard_dna_table.forward_table.items()},
    )
    real = [own for own in read_proteins(data / "scope/test.fasta").values() if len(own) > 120 and b"X" not in own][
        ::300
    ][:4]
    names = [ODD, "Tail fibre", "Lysin", "Holin"]
    Path("target.fasta").write_text(
        "".join(f">t{i} {name}\n{own.decode()}\n" for i, (name, own) in enumerate(zip(names, real, strict=True)))
    )
    genes = {
        "copy": (mutated(rng, real[0], 0.2), "product=hypothetical protein;Note=kept%2C too"),
        "fusion": (mutated(rng, b"".join(real[1:]), 0.2), "score_like=1"),
        "named": (real[2], "product=Amidase, putative"),
        "orphan": (mutated(rng, b"A" * 70, 1), "gene=x"),
    }
    bases, lines = "", ["##gff-version 3"]
    for number, (name, (protein, attributes)) in enumerate(genes.items()):
        coding = Seq("ATG" + "".join(map(codons.get, protein.decode())) + "TAA")
        place = f"{len(bases) + 11}\t{len(bases) + 10 + len(coding)}\t.\t{'+-'[number % 2]}"
        lines += [
            f"c1\tme\tgene\t{place}\t.\tID=g{number}",
            f"c1\tme\tCDS\t{place}\t0\tParent=g{number};locus_tag={name};{attributes}",
        ]
        bases += "ACGTACGTAC" + str(coding.reverse_complement() if number % 2 else coding)
    Path("phage.gff").write_text("\n".join([*lines, "##FASTA", ">c1 a phage", bases, ""]))


def table(path):
    titles, *rows = (line.split("\t") for line in Path(path).read_text().splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


@pytest.mark.parametrize("preset", ["", "fast", "knn", "plmsearch"])
def test_each_gene_and_domain_gets_a_row(cli, phage, preset):
    cli("easy-annotate", "phage.gff", "target.fasta", "out", "--model", MODEL, *["--preset", preset] * bool(preset))
    assert sorted(path.name for path in Path("out").iterdir()) == FILES
    rows = table("out/phage.plmdb.tsv")
    found = [(row["gene"], row["target"], row["level"], row["product"]) for row in rows]
    assert found[0] == ("copy", "t0", "function", ODD)
    assert ("named", "t2", "function", "Amidase, putative") in found
    if preset != "plmsearch":  # which aligns from end to end
        assert found[1:4] == [("fusion", f"t{i}", "function", "Tail fibre / Lysin / Holin") for i in (1, 2, 3)]
        assert found[-1] == ("orphan", "", "", "hypothetical protein")
    assert [rows[0][name] for name in ("contig", "strand", "start", "input_product")] == [
        "c1",
        "+",
        "11",
        "hypothetical protein",
    ]


def test_others_read_the_output_and_annotating_it_again_changes_nothing(cli, phage):
    def annotate(source, folder):
        cli("easy-annotate", source, "target.fasta", folder, "tmp", "--model", MODEL)
        return {name.rpartition(".")[2]: Path(folder, name).read_bytes() for name in FILES}

    first = annotate("phage.gff", "out")
    subprocess.run([program("gt"), "gff3validator", "out/phage.plmdb.gff"], check=True)
    genes = [feature for feature in SeqIO.read("out/phage.plmdb.gbk", "genbank").features if feature.type == "CDS"]
    assert (genes[0].qualifiers["product"], genes[0].qualifiers["note"]) == ([ODD], ["kept, too"])
    assert [gene.qualifiers["translation"][0].encode() for gene in genes] == [
        *read_proteins("out/phage.plmdb.faa").values()
    ]
    assert annotate("out/phage.plmdb.gff", "from-gff") == first
    assert annotate("out/phage.plmdb.gbk", "from-gbk") == first
    assert "overwrite the input" in cli.error("easy-annotate", "out/phage.plmdb.gbk", "target.fasta", "out")


def test_a_real_genbank_file_comes_out_as_valid_gff(data):
    records, genes = _read_genome([str(data / "genomes/NC_000932.gb.gz")], GeneOptions())
    Path("out.gff").write_text("".join(_genome_texts(records)["gff"]))
    subprocess.run([program("gt"), "gff3validator", "out.gff"], check=True)
    assert [gene[:4] for gene in _read_genome(["out.gff"], GeneOptions())[1]] == [gene[:4] for gene in genes]


def test_the_page_has_a_map_and_a_table_to_filter(cli, phage, browser):
    cli("easy-annotate", "phage.gff", "target.fasta", "out", "--model", MODEL)
    browser.get(Path("out/phage.plmdb.html").absolute().as_uri())
    assert [arrow.get_attribute("class") for arrow in browser.all("polygon")] == ["function"] * 3 + ["none"]
    assert (browser.all(".query td")[1].text, browser.all("b")) == (ODD, [])
    browser.all("#queries th button")[5].click()
    assert browser.all(".query td:first-child")[-1].text == "fusion"
    browser.all("input")[0].send_keys("LYSIN tail")
    assert [len(row.find_elements("css selector", "span")) for row in browser.all(".query")] == [3]
    browser.all("polygon")[1].click()
    assert len(WebDriverWait(browser, 10).until(lambda _: browser.all(".hit"))) == 3


@pytest.mark.parametrize(
    "text",
    [
        'id,Product,GO terms\nt0,"Portal, large",GO:1\nt0,,GO:2\nt2,Amidase,\n',
        '\ufeffMine, 2024;;\r\n\r\nid;Product;GO terms\r\n"t0";Portal, large;"GO:1; GO:2"\r\nt2;Amidase;\r\n;;\r\n',
        "Exported today\nid\tProduct\tGO terms\nt2\tAmidase\nt0\tPortal, large\tGO:1; GO:2\nt9\tUnknown\t\n",
    ],
)
def test_attributes_as_people_save_them_become_columns_and_names(cli, phage, text):
    Path("table").write_text(text, newline="")
    columns = ["--format-mode", "best", "--format-output", "query,qcontig,qgenestart,t:product,t:go_terms,tproduct"]
    rows = cli(
        "easy-search", "phage.gff", "target.fasta", "-", "tmp", "--model", MODEL, "--attributes", "table", *columns
    )
    assert rows[1] == ["copy", "c1", "11", "Portal, large", "GO:1; GO:2", ODD]
    assert (rows[3][3:], rows[4][:2], rows[4][3:]) == (["Amidase", "", "Lysin"], ["orphan", "c1"], [""] * 3)
    cli("easy-annotate", "phage.gff", "target.fasta", "out", "tmp", "--model", MODEL, "--attributes", "table")
    assert [table("out/phage.plmdb.tsv")[0][name] for name in ("product", "t:go_terms")] == [
        "Portal, large",
        "GO:1; GO:2",
    ]
    assert "addattributes" in cli.error("easy-search", "phage.gff", "target.fasta", "-", "tmp", *columns, status=2)


def test_attributes_follow_their_proteins_and_bad_tables_are_refused(cli, databases):
    query, target, *_ = cli("easy-search", "Q", "T", "-")[0]
    for text, message in (
        ("just words\n", "not a table"),
        (f"{target},x\n" * 2, "column names"),
        ("id,a\nnone,x\n", "names no protein"),
    ):
        Path("table").write_text(text)
        assert message in cli.error("addattributes", "T", "table")
    Path("table").write_text(f"accession,taxon\n{target.split('|')[1]},Frog\n")
    cli("addattributes", "T", "table")
    Path("ids").write_text(target)
    cli("createsubdb", "ids", "T", "sub", "--id-mode", 1)
    cli("createdb", EXAMPLES / "query.fasta", "sub", "--append")
    Path("domains").write_text(f"{target}\tPF00042\t2\t90\t-\tGlobin\n")
    cli("pfamannotate", "sub", "--from", "domains")
    cli("checkdb", "sub")
    assert [query, target, "Frog", "Globin"] in cli(
        "easy-search", "Q", "sub", "-", "--format-output", "query,target,t:taxon,tpfam"
    )
