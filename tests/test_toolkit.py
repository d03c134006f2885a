import gzip
import http.server
import json
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from Bio import SeqIO
from conftest import EXAMPLES, as_if_large

import plmdb
from benchmarks.common import read_proteins

QUERIES, TARGETS = (read_proteins(EXAMPLES / name) for name in ("query.fasta", "target.fasta"))
NAMES = list(TARGETS)


def table(cli, query, target, result, *options):
    return cli("convertalis", query, target, result, "-", *options)


def test_subsets_and_joins_keep_embeddings_and_domains(cli, databases):
    Path("domains.json").write_text(json.dumps({NAMES[1]: {"PF00042": ""}, NAMES[30]: {"PF00001": "CL0192"}}))
    cli("pfamannotate", "T", "--from", "domains.json")
    expected = cli("easy-search", "Q", "T", "-"), cli("pfamannotate", "T", "--tsv", "-")
    Path("ids").write_text("\ufeff" + "\r\n".join(name.split("|")[1] for name in NAMES[:10]))
    Path("keys").write_text("\n".join(map(str, range(10, len(NAMES)))))
    assert "--id-mode 1" in cli.error("createsubdb", "ids", "T", "A")
    for step in (
        ("createsubdb", "ids", "T", "A", "--id-mode", 1),
        ("createsubdb", "keys", "T", "B"),
        ("concatdbs", "A", "B", "AB"),
    ):
        cli(*step)
        assert "Embedding" not in cli.err
    assert (
        cli("easy-search", "Q", "AB", "-", "--db-load-mode", 3),
        cli("pfamannotate", "AB", "--tsv", "-"),
    ) == expected
    assert "Embedding" not in cli.err


def test_convert2fasta_and_view(cli, databases):
    cli("convert2fasta", "T", "out.fasta.gz")
    assert read_proteins("out.fasta.gz") == TARGETS
    assert cli("view", "T", "--id-list", "3") == cli("view", "T", "--id-list", NAMES[3], "--id-mode", 1)
    assert cli.out.split()[-1].encode() == TARGETS[NAMES[3]]
    assert "lacks 1 of the listed proteins: 99" in cli.error("view", "T", "--id-list", "3,99")


def test_a_long_list_keeps_its_order_whatever_names_it_uses(cli, databases, monkeypatch):
    as_if_large(monkeypatch)
    rows = [7, 2, 9, 2, 0, 5, 7, 1]
    names = [NAMES[row].split("|")[1] if place % 3 else NAMES[row] for place, row in enumerate(rows)]
    cli("view", "T", "--id-list", ",".join(names), "--id-mode", 1)
    assert [line.split()[0][1:] for line in cli.out.splitlines() if line[0] == ">"] == [NAMES[row] for row in rows]


def test_filtering_and_merging(cli, databases):
    cli("search", "Q", "T", "aln", "-e", 10)
    every = table(cli, "Q", "T", "aln")
    for name, comparison in (("sure", "le"), ("weak", "ge")):
        cli(
            "filterdb",
            "aln",
            name,
            "--filter-column",
            "evalue",
            "--comparison-operator",
            comparison,
            "--comparison-value",
            0.01,
        )
    assert table(cli, "Q", "T", "sure") == [row for row in every if float(row[10]) <= 0.01] != every
    cli("mergedbs", "Q", "both", "weak", "sure")
    assert table(cli, "Q", "T", "both") == every
    cli("filterdb", "aln", "top", "--extract-lines", 1)
    assert table(cli, "Q", "T", "top") == [next(row for row in every if row[0] == query) for query in QUERIES]
    tsv = cli("createtsv", "Q", "T", "aln", "-")
    assert [[*row[:2], int(row[5]) + 1] for row in tsv] == [[*row[:2], int(row[6])] for row in every]


def test_swapping_is_close_to_searching_the_other_way(cli, databases):
    """Not equal: the letters' correction and the path depend on which protein is the query."""
    columns = ["--format-output", "query,target,evalue,qaln,qstart,qend"]
    cli("search", "Q", "T", "aln", "-e", 1e9)
    cli("swapresults", "Q", "T", "aln", "swapped")
    swapped = table(cli, "T", "Q", "swapped", *columns)
    evalues = {tuple(row[:2]): float(row[2]) for row in swapped}
    forward = {(row[1], row[0]): float(row[2]) for row in table(cli, "Q", "T", "aln", *columns)}
    assert evalues == pytest.approx(
        {pair: evalue * len(QUERIES) / len(TARGETS) for pair, evalue in forward.items()}, rel=0.02
    )
    direct = {tuple(row[:2]): float(row[2]) for row in cli("easy-search", "T", "Q", "-", "-e", 1e9, *columns)}
    assert direct.keys() == evalues.keys()
    assert np.median([abs(np.log(evalues[pair] / direct[pair])) for pair in direct]) < 0.3
    assert all(row[3].replace("-", "").encode() == TARGETS[row[0]][int(row[4]) - 1 : int(row[5])] for row in swapped)


def test_reciprocal_best_hits(cli, databases):
    forward, backward = (cli("easy-search", *sides, "-", "--max-accept", 1) for sides in ("TQ", "QT"))
    pairs = [row[:2] for row in cli("easy-rbh", "T", "Q", "-")]
    assert all(row[1::-1] in pairs for row in backward)
    assert len(backward) <= len(pairs) <= len(backward) + 1 < len(forward)  # two glutaredoxins tie


def test_dbinfo_touchdb_and_rmdb(cli, databases):
    cli("touchdb", "T")
    facts = {tuple(row[:2]): row[2] for row in cli("dbinfo", "T")}
    assert facts["sequences", "proteins"] == str(len(TARGETS))
    assert facts["embedding-esm2-8m", "calibration"].startswith("plmdb calibrate --model esm2-8m")
    Path("T/notes.json").write_text("{}")
    cli("rmdb", "T")
    cli("rmdb", "Q")
    assert [path.name for path in Path("T").glob("[!.]*")] == ["notes.json"]
    assert not Path("Q").exists()
    assert "not a plmdb database" in cli.error("rmdb", "T")
    assert cli("version") == [[plmdb.__version__]]


@pytest.fixture
def mirror():
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    Path("uniprot_sprot.fasta.gz").write_bytes(gzip.compress((EXAMPLES / "target.fasta").read_bytes()))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield ["--mirror", f"http://127.0.0.1:{server.server_port}"]
        server.shutdown()


def test_databases_downloads_and_builds(cli, mirror):
    with h5py.File("per-protein.h5", "w") as file:
        file.update({name.split("|")[1]: np.full(1024, row, np.float16) for row, name in enumerate(NAMES)})
    cli("databases", "Swiss-Prot", "sprot", "--prott5-vectors", *mirror)
    assert "GB of disk" in cli.err.splitlines()[0]
    assert plmdb.Database("sprot").means()[:, 0].tolist() == list(range(len(NAMES)))
    Path("Pfam-A.hmm.gz").write_bytes(gzip.compress(b"HMMER3/f"))
    Path("Pfam-A.hmm.dat.gz").write_bytes(gzip.compress(b"#=GF ID   Globin\n#=GF AC   PF00042.1\n//\n"))
    cli("databases", "Pfam", "pfam", *mirror)
    assert sorted(path.name for path in Path("pfam").iterdir()) == ["Pfam-A.hmm.dat.gz", "Pfam-A.hmm.gz"]


def test_a_searcher_gives_the_commands_table(cli, databases):
    expected = cli("easy-search", "Q", "T", "-", "-e", 1)
    searcher = plmdb.Searcher("T", evalue=1)
    frame = searcher.search(SeqIO.parse(EXAMPLES / "query.fasta", "fasta")).to_pandas()
    assert frame[["query", "target", "qstart"]].to_numpy().tolist() == [[*row[:2], int(row[6])] for row in expected]
    np.testing.assert_allclose(frame.evalue, [float(row[10]) for row in expected], rtol=0.01)
    hits = searcher.search(TARGETS[NAMES[5]].decode().lower() + "*", columns="qheader,target,pident,predtm")
    assert [hits[name][0] for name in ("qheader", "target", "pident")] == ["query", NAMES[5], 100]
    assert len(searcher.search(["MKV"])["evalue"]) < 3
    with pytest.raises(plmdb.PlmdbError, match="query b: is empty"):
        searcher.search({"a": "MKV", "b": ""})


def test_a_database_from_python(databases):
    database = plmdb.Database("T")
    assert database.ids() == NAMES
    assert database[NAMES[-1]] == database[-1] == TARGETS[NAMES[-1]].decode()
    assert "Hemoglobin" in database.header(1)
    vectors = database.vectors()
    assert not vectors.values.flags.owndata
    assert vectors.whole(np.arange(3)).shape == (3, 256)
