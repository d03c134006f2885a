import io
import json
import socket
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from conftest import EXAMPLES, MODEL
from selenium.webdriver.support.ui import WebDriverWait

import plmdb
from benchmarks.common import ask, read_proteins, serving
from plmdb.parallel import Workers
from plmdb.server import jobs, requests
from plmdb.server.catalogue import load_targets

FASTA = (EXAMPLES / "query.fasta").read_text()
PROTEIN = next(iter(read_proteins(EXAMPLES / "query.fasta").values())).decode()
HOSTILE = '</script><img src=x onerror="document.title=1"> &amp; é'
MANY = "".join(f">{i}\n{PROTEIN}\n" for i in range(5000))


@pytest.fixture(scope="module")
def address(_embedded, tmp_path_factory):
    plmdb.createdb(EXAMPLES / "query.fasta", plain := tmp_path_factory.mktemp("served") / "plain")
    with serving(_embedded / "T", plain, "--model", MODEL, "--threads", 2) as (own, _):
        yield own


def answer(address, *arguments, **headers):
    status, body = ask(address, *arguments, **headers)
    return status, json.loads(body or "null")


def wait_until(condition):
    WebDriverWait(None, 60, 0.02).until(lambda _: condition())


def finished(address, **fields):
    """The address of a job."""
    status, job = answer(f"{address}api/jobs", fields)
    assert status == 202, job
    own = f"{address}api/jobs/{job['id']}"
    wait_until(lambda: answer(own)[1]["state"] == "done")
    return own


def test_each_target_has_the_presets_that_need_no_embedding(address):
    assert urlsplit(address).hostname == "127.0.0.1"
    targets = answer(f"{address}api/server")[1]["targets"]
    assert {own["name"]: own["presets"] for own in targets} == {"T": ["default", "fast"], "plain": ["fast"]}


@pytest.mark.parametrize(
    ("preset", "options"),
    [("default", {}), ("fast", {"max_accept": 2}), ("default", {"num_iterations": 2, "evalue": 5})],
)
def test_every_form_is_that_of_the_command_line(address, databases, preset, options):
    Path("q.fasta").write_text(text := (EXAMPLES / "target.fasta").read_text())  # it needs several turns
    job = finished(address, query=text, preset=preset, options=options)
    for mode in (0, 3, "a3m"):
        chosen = {"preset": None if preset == "default" else preset, "model": MODEL, "format_mode": mode}
        plmdb.easy_search("q.fasta", "T", str(mode), "tmp", **chosen, **options)
    assert ask(f"{job}/table")[1] == Path("0").read_bytes() != b""
    assert ask(f"{job}/report")[1] == Path("3").read_bytes()
    archive = zipfile.ZipFile(io.BytesIO(ask(f"{job}/a3m")[1]))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        own.name: own.read_bytes() for own in Path("a3m").iterdir()
    }
    rows = [line.split("\t") for line in Path("0").read_text().splitlines()]
    assert [(hit["target"], hit["tend"]) for hit in answer(f"{job}/hits")[1]["hits"]] == [
        (row[1], int(row[9])) for row in rows
    ]


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({}, 400, "there is no query"),
        ({"query": "ACGT" * 30}, 400, "nucleotides"),
        ({"query": ">a\nMKL\n>a\nMKV"}, 400, "two different sequences"),
        ({"query": str(EXAMPLES / "query.fasta")}, 400, "not an amino acid"),
        ({"query": "MKL", "target": "../T"}, 400, "target must be one of T, plain"),
        ({"query": "MKL", "target": "plain", "preset": "default"}, 400, "preset must be one of fast"),
        ({"query": "MKL", "options": {"model": "esm2-650m"}}, 400, "model is not an option"),
        ({"query": "MKL", "options": {"predictor": "x"}}, 400, "predictor is not an option"),
        ({"query": "MKL", "options": {"evalue": "1"}}, 400, "type float"),
        ({"query": "MKL", "options": {"coverage": 2}}, 400, "from 0 to 1"),
        ({"query": "MKL", "options": {"max_seqs": 10**6}}, 400, "at most 10,000"),
        ({"query": "MKL", "columns": "lddt"}, 400, "needs structures"),
        ({"query": ["MKL"]}, 400, "send an object"),
        (b">a\nMKL", 400, "not JSON"),
        ({"query": ">a\nM\n" * 20_001}, 413, "20,000 proteins"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_refused_with_the_reason(address, fields, status, message):
    found, body = answer(f"{address}api/search", fields)
    assert (found, message in body["error"]) == (status, True), body


def posted(address, length, body=b""):
    """An open connection on which a search has been sent."""
    place = urlsplit(address)
    connection = socket.create_connection((place.hostname, place.port))
    head = f"POST /api/search HTTP/1.1\r\nHost: {place.netloc}\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
    return connection


def test_a_large_request_is_refused_before_it_is_sent(address):
    with posted(address, 10**10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_pages_of_other_sites_are_refused(address):
    own, port = f"{address}api/search", urlsplit(address).port
    for headers in ({"Host": f"example.org:{port}"}, {"Origin": "http://example.org"}, {"Origin": "null"}):
        assert ask(own, {"query": "MKL"}, **headers)[0] == 403
    assert ask(own, {"query": "MKL"}, **{"Content-Type": "text/plain"})[0] == 415
    assert ask(own, {"query": "MKL"}, Host=f"localhost:{port}", Origin=f"http://localhost:{port}")[0] == 200


def unfinished(address):
    return answer(f"{address}api/server")[1]["jobs"]


def test_hanging_up_ends_the_search(address):
    body = json.dumps({"query": "".join(f">{i}\n{PROTEIN * 2}\n" for i in range(20_000))}).encode()
    with posted(address, len(body), body):
        wait_until(lambda: unfinished(address) == 1)
    wait_until(lambda: unfinished(address) == 0)


def test_large_jobs_leave_room_and_turns_for_small_ones(address):
    large = [answer(f"{address}api/jobs", {"query": MANY}) for _ in range(9)]
    assert [status for status, _ in large] == [202] * 8 + [503]
    assert answer(f"{address}api/search", {"query": PROTEIN})[1]["hits"]
    for _, job in large[:8]:
        own = f"{address}api/jobs/{job['id']}"
        assert answer(own)[1]["done"] < 5000
        assert [ask(f"{own}/table")[0], ask(own, method="DELETE")[0], ask(own)[0]] == [409, 204, 404]
    wait_until(lambda: unfinished(address) == 0)


def test_many_clients_get_the_same_hits_or_are_told_to_wait(address):
    expected = ask(f"{address}api/search", {"query": FASTA})
    with ThreadPoolExecutor(30) as pool:
        answers = set(pool.map(lambda _: ask(f"{address}api/search", {"query": FASTA}), range(40)))
    assert answers - {(503, b'{"error":"the server is busy; try again shortly"}')} == {expected}


@pytest.mark.parametrize("limit", ["KEPT_SECONDS", "MOST_KEPT", "MOST_KEPT_BYTES"])
def test_results_expire(databases, monkeypatch, limit):
    Path("jobs").mkdir()
    targets = load_targets(["T"], ["default"], {}, workers := Workers(1))
    with jobs.Jobs(Path("jobs"), workers) as queue:
        job = queue.add(requests.submission(json.dumps({"query": PROTEIN}).encode(), targets))
        job.finished.result()
        assert (queue.find(job.id), len(list(Path("jobs").iterdir()))) == (job, 1)
        monkeypatch.setattr(jobs, limit, 0)
        time.sleep(0.01)
        assert (queue.find(job.id), list(Path("jobs").iterdir())) == (None, [])


def test_a_port_that_is_taken_is_named(cli, address, databases):
    assert "choose another --port" in cli.error("serve", "T", "--port", urlsplit(address).port)


def submit(browser, address, text="", file=None):
    browser.get(address)
    wait_until(lambda: browser.all("#search")[0].is_displayed())
    browser.execute_script("document.querySelector('#text').value = arguments[0]", text)
    if file:
        browser.all("#file")[0].send_keys(str(Path(file).absolute()))
    browser.all("#search")[0].click()


def enter_report(browser, selector):
    wait_until(lambda: browser.all("#result:not([hidden])"))
    browser.switch_to.frame(browser.all("iframe")[0])
    wait_until(lambda: browser.all(selector))


def test_a_pasted_sequence_in_a_browser(cli, address, databases, browser):
    Path("q.fasta").write_text(f">query\n{PROTEIN}\n")
    expected = cli("easy-search", "q.fasta", "T", "-")
    submit(browser, address, PROTEIN.lower())
    enter_report(browser, ".hit")
    browser.refresh()
    enter_report(browser, ".hit")
    assert [cell.text for cell in browser.all(".hit td:first-child")] == [row[1] for row in expected]
    browser.all(".hit")[0].click()
    assert browser.all("pre")[0].text.startswith("Query")
    browser.switch_to.default_content()
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(Path.cwd())})
    browser.all("#table")[0].click()
    wait_until(lambda: Path("hits.m8").exists() and Path("hits.m8").stat().st_size)
    assert [line.split("\t") for line in Path("hits.m8").read_text().splitlines()] == expected


def test_an_uploaded_file_keeps_its_headers_as_text(address, browser):
    Path("q.fasta").write_bytes(f"\ufeff{FASTA}>{HOSTILE}\nMSATE\n".replace("\n", "\r\n").encode())
    submit(browser, address, file="q.fasta")
    enter_report(browser, ".query")
    browser.all(".query")[3].click()
    wait_until(lambda: browser.all("#details h1")[0].text == HOSTILE)
    assert not browser.all("img")


def test_the_page_says_what_is_wrong(address, browser):
    Path("large.fasta").write_text(">a\n" + "M" * requests.MOST_BYTES)
    cases = {"There is no query": {}, "These are nucleotides": {"text": ">gene\n" + "ACGT" * 30}}
    for message, given in (cases | {"The query is larger than 8 MB": {"file": "large.fasta"}}).items():
        submit(browser, address, **given)
        wait_until(lambda: browser.all("#error")[0].text)
        assert browser.all("#error")[0].text.startswith(message)
    browser.get(f"{address}?job=unknown")
    wait_until(lambda: "expired" in browser.all("#error")[0].text)
