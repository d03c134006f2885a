import contextlib
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from pyhmmer import easel, plan7

import plmdb
from benchmarks.common import chromium, read_proteins, write_pdb, write_proteins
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


@pytest.fixture
def browser():
    """Chromium, whose `all` takes a CSS selector."""
    with chromium(program("chromium"), program("chromedriver")) as driver:
        driver.all = lambda selector: driver.find_elements("css selector", selector)
        yield driver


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


def _build_small(folder):
    """A few short proteins with every kind of layer, for the tests that run commands by the hundred."""
    proteins = read_proteins(EXAMPLES / "target.fasta")
    names = sorted(proteins, key=lambda name: len(proteins[name]))[:6]
    own = {name: proteins[name][:90] for name in names} | {"copy": proteins[names[0]][:90]}
    own |= {f"{name}-variant": proteins[name][5:40] + proteins[name][44:80] for name in names[:3]}
    write_proteins(folder / "in.fasta", own | {"last": proteins[names[5]][::-1][:60]})
    write_proteins(folder / "other.fasta", {"other": proteins[names[1]][10:85]})
    (folder / "rows.txt").write_text("0\n3\n")
    alphabet = easel.Alphabet.amino()
    with (folder / "models.hmm").open("wb") as models, (folder / "models.dat").open("w") as clans:
        for i, name in enumerate(names):
            sequence = easel.TextSequence(name=f"family{i}", sequence=own[name].decode()).digitize(alphabet)
            model, *_ = plan7.Builder(alphabet).build(sequence, plan7.Background(alphabet))
            model.accession, model.cutoffs.gathering = f"PF0000{i}", (20, 20)
            model.write(models)
            clans.write(f"#=GF ID family{i}\n#=GF AC PF0000{i}\n#=GF CL CL000{i % 3}\n//\n")
    with contextlib.chdir(folder):
        for name in ("plain", "bare", "lazy", "T", "lent"):
            plmdb.createdb("in.fasta", name)
        plmdb.pfamannotate("T", hmm="models.hmm", clans="models.dat", tsv="domains.tsv")
        Path("attributes.csv").write_text("id,kind\ncopy,one\nlast,two\n")
        plmdb.addattributes("T", "attributes.csv")
        for representation in ("calibrated", "mean"):
            plmdb.embeddb("T", model=MODEL, representation=representation)
            plmdb.createindex("T", representation=representation)
        for name in ("bare", "lazy"):
            plmdb.embeddb(name, model=MODEL, no_codes=True)
        plmdb.easy_search("other.fasta", "lazy", os.devnull, align_model=MODEL)
        plmdb.embeddb("lent", model=MODEL, representatives=True)
        plmdb.search("T", "T", "aln")
        write_pdb("last.pdb", proteins[names[5]][::-1][:60].decode(), [(3.8 * i, i % 3, i % 5) for i in range(60)])
        plmdb.createdb("in.fasta", "shaped")
        plmdb.addcoordinates("shaped", "last.pdb")
    return folder


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return _build_small(tmp_path_factory.mktemp("small"))


def as_if_large(patch):
    """Every file is checked by blocks, every working array is on disk, and every loop has several rounds."""
    for name, value in {
        "storage.checked.BLOCK": 256,
        "storage.draft.CHECKED_WHOLE": 0,
        "storage.scratch.IN_MEMORY": 1,
        "batching.ROWS_AT_ONCE": 3,
    }.items():
        patch.setattr(f"plmdb.{name}", value)


@pytest.fixture(scope="session")
def small_in_blocks(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch)
        return _build_small(tmp_path_factory.mktemp("blocks"))
