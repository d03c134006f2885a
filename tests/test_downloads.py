"""`databases` against a local server that fails."""

import gzip
import http.server
import os
import threading
from types import SimpleNamespace

import pytest
from conftest import EXAMPLES

import plmdb
from benchmarks.common import read_proteins


@pytest.fixture
def server(monkeypatch):
    """Each download takes the next of `faults`: "cut", "whole" to ignore the range, or a status."""
    monkeypatch.setattr("plmdb.storage.download._fetch.retry.sleep", lambda _: None)
    state = SimpleNamespace(faults=[], starts=[], release="1", requests=0, is_download=True)
    state.content = gzip.compress((EXAMPLES / "target.fasta").read_bytes())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            if state.faults and isinstance(state.faults[0], int):
                return self.send_error(state.faults.pop(0))
            state.is_download = not state.is_download  # each attempt first looks at the headers
            fault = state.faults.pop(0) if state.faults and state.is_download else None
            start = 0 if fault == "whole" else int(self.headers.get("Range", "bytes=0-")[6:-1])
            state.starts += [start] if state.is_download else []
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(state.content) - start)
            self.send_header("ETag", state.release)
            self.end_headers()
            self.wfile.write(state.content[start : start + 100 if fault == "cut" else None])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        state.command = ["databases", "PDB", "DB", "--mirror", f"http://127.0.0.1:{running.server_port}"]
        yield state
        running.shutdown()


def assert_built():
    assert plmdb.Database("DB").ids() == list(read_proteins(EXAMPLES / "target.fasta"))
    assert os.listdir() == ["DB"]


@pytest.mark.parametrize(("faults", "starts"), [([503, "cut", "cut"], [0, 100, 200]), (["cut", "whole"], [0, 0])])
def test_a_download_is_retried_from_where_it_stopped(cli, server, faults, starts):
    server.faults += faults
    cli(*server.command)
    assert server.starts == starts
    assert_built()


@pytest.mark.parametrize(("release", "start"), [("1", 600), ("2", 0)])
def test_the_next_run_continues_the_same_release(cli, server, release, start):
    server.faults += ["cut"] * 6
    assert "run the command again to continue" in cli.error(*server.command)
    assert not os.path.exists("DB")
    server.release = release
    cli(*server.command)
    assert server.starts[6:] == [start]
    assert_built()


def test_a_missing_file_is_asked_for_once_and_leaves_nothing(cli, server):
    server.faults.append(404)
    assert "the download failed" in cli.error(*server.command)
    assert (server.requests, os.listdir()) == (1, [])
