import json
import re
from pathlib import Path

import pytest
from Bio import SearchIO, SeqIO
from conftest import EXAMPLES
from selenium.webdriver.support.ui import WebDriverWait

from benchmarks.common import read_proteins

HOSTILE = '../x</script><img src=x onerror="document.title=1"> &amp; é'


@pytest.fixture
def report(cli, databases):
    """Writes a report of the example, with a query that has no hit and a header that looks like HTML."""
    Path("q.fasta").write_text((EXAMPLES / "query.fasta").read_text() + f">{HOSTILE}\nMSATE\n")
    cli("createdb", "q.fasta", "Q")
    cli("search", "Q", "T", "aln")
    return lambda mode, output="-", *options: cli(
        "convertalis", "Q", "T", "aln", output, "--format-mode", mode, *options
    )


def test_biopython_reads_the_commented_table(report):
    report("commented", "out")
    results = list(SearchIO.parse("out", "blast-tab", comments=True))
    assert [[result.id, hit.id, hit[0].evalue] for result in results for hit in result] == [
        [*row[:2], float(row[10])] for row in report(0)
    ]
    assert (len(results), len(results[-1])) == (4, 0)


def test_best_has_a_row_for_every_query(report):
    title, *best = report("best")
    assert [row[:2] for row in best[:3]] == [next(row[:2] for row in report(0) if row[0] == own[0]) for own in best[:3]]
    assert "globin" in best[0][title.index("description")]
    assert best[3] == [HOSTILE.split()[0]] + [""] * (len(title) - 1)


def test_a3m_rows_have_the_querys_columns_and_the_hits_residues(report):
    report("a3m", "msas")
    hits = report(0, "-", "--format-output", "query,target,taln")
    assert len(list(Path("msas").iterdir())) == 4
    for path in Path("msas").iterdir():
        query, *others = SeqIO.parse(path, "fasta")
        assert all(len(re.sub("[a-z]", "", str(row.seq))) == len(query) for row in others)
        assert [[row.id, str(row.seq).replace("-", "").upper()] for row in others] == [
            [target, aligned.replace("-", "")] for own, target, aligned in hits if own == query.id
        ]


def test_pairs_and_fasta(report):
    hits, targets = report(0, "-", "--format-output", "target,taln,tend"), read_proteins(EXAMPLES / "target.fasta")
    report("fasta", "hits.fasta")
    assert read_proteins("hits.fasta") == {hit[0]: targets[hit[0]] for hit in hits}
    report("pairs", "pairs.txt")
    blocks = [
        re.findall(r"^Target +\d+  (\S+)  (\d+)", text, re.M) for text in Path("pairs.txt").read_text().split("\n>")[1:]
    ]
    assert [["".join(part for part, _ in block), block[-1][1]] for block in blocks] == [hit[1:] for hit in hits]


def test_the_html_page_in_a_browser(cli, report, browser):
    expected = [row for row in report(0) if row[0] == report(0)[0][0]]
    Path("q.tsv").write_text(f"{expected[0][0]}\tPF00042\t20\t120\t-\t<b>Globin\n")
    Path("t.json").write_text(json.dumps({expected[0][1]: {"PF00042": ""}}))
    cli("pfamannotate", "Q", "--from", "q.tsv")
    cli("pfamannotate", "T", "--from", "t.json")
    report(3, "report.html")
    browser.get(Path("report.html").absolute().as_uri())
    assert [bar.get_attribute("class") for bar in browser.all(".query span")] == ["likely", "sure", "sure"]
    browser.all(".query")[0].click()
    WebDriverWait(browser, 10).until(lambda _: browser.all(".hit"))
    assert [cell.text for cell in browser.all(".hit td:first-child")] == [row[1] for row in expected]
    assert (browser.all(".domain")[0].text, browser.all(".hit td:nth-child(5)")[0].text) == ("<b>Globin", "PF00042")
    browser.all(".hit")[0].click()
    assert browser.all("pre")[0].text.startswith("Query")
    browser.all("#hits th button")[3].click()
    by_identity = sorted(expected, key=lambda row: float(row[2]))
    assert [cell.text for cell in browser.all(".hit td:first-child")] == [row[1] for row in by_identity]
    browser.all("a")[0].click()
    WebDriverWait(browser, 10).until(lambda _: browser.all(".query")[3].is_displayed())
    browser.all(".query")[3].click()
    WebDriverWait(browser, 10).until(lambda _: browser.all("#details h1")[0].text == HOSTILE)
    assert (browser.title, browser.all("img, b")) == ("plmdb hits", [])
