import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import plmdb
from plmdb.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
MODEL = "esm2-8m"


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing")


def program(name):
    return shutil.which(name) or missing(name)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PLMDB_DATA", ROOT.parent / "shared/data")).resolve()
    return folder if folder.is_dir() else missing("PLMDB_DATA")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Cli:
    def __init__(self, capture):
        self._capture = capture

    def run(self, *words):
        self._capture.readouterr()
        status = main([str(word) for word in words])
        self.out, self.err = (text.decode(errors="replace") for text in self._capture.readouterr())
        return status

    def __call__(self, *words):
        """The rows that a command prints."""
        assert self.run(*words) == 0, self.err
        return [line.split("\t") for line in self.out.splitlines()]

    def error(self, *words, status=1):
        """The one line with which a command fails."""
        assert self.run(*words, "-v", 1) == status, self.err
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(capfdbinary):
    return Cli(capfdbinary)


@pytest.fixture(scope="session")
def _embedded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    for name, fasta in (("Q", "query.fasta"), ("T", "target.fasta")):
        plmdb.createdb(EXAMPLES / fasta, folder / name)
        plmdb.embeddb(folder / name, model=MODEL)
    return folder


@pytest.fixture
def databases(_embedded, tmp_path):
    """The example, embedded, as Q and T in the working folder."""
    shutil.copytree(_embedded, tmp_path, dirs_exist_ok=True)
