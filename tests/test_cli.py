import inspect
import pydoc
import runpy
import shlex
import shutil
import subprocess
import sys
import typing

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

import plmdb
from plmdb.cli.parser import command_parser, parse
from plmdb.cli.table import COMMANDS
from plmdb.keywords import SearchKeywords
from plmdb.options import DEFAULTS, OptionGroup, SearchOptions
from plmdb.writers.cells import join_cells, number_cells, text_cells


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "plmdb", "search", "--help"], capture_output=True, text=True
    )
    assert "--max-seqs" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "torch", "numba"))


def options_of(command):
    """`-v` and `--debug` end in the command line's own code."""
    return {action.dest for action in command_parser(command)._actions} - {"help", "verbosity", "debug"}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_the_example_parses_and_the_function_has_just_the_commands_options(command):
    assert parse([command.name, *shlex.split(command.example)])[0] == command
    function = getattr(plmdb, command.name.replace("-", "_"))
    assert options_of(command) == set(inspect.signature(function).parameters)


# Between them, the lines of a command take every path on which one of its options matters.
SEARCHES = ["--min-similarity 0 -c 0.1 --probes 2", "--mmseqs-hits theirs --combine append"]
RUNS = {
    "embeddb": ["plain --model esm2-8m"],
    "createindex": ["bare"],
    "pfamannotate": ["plain --hmm models.hmm --clans models.dat"],
    "prefilter": ["plain T out"],
    "predict": ["plain T aln out"],
    "align": ["plain T aln out -c 0.1"],
    "search": [f"plain T out {more}" for more in SEARCHES],
    **{name: [f"in.fasta T out {more}" for more in SEARCHES] for name in ("easy-search", "easy-rbh")},
}


@pytest.mark.parametrize("name", RUNS)
def test_every_option_of_a_stage_is_read_by_the_command_that_offers_it(cli, small, monkeypatch, name):
    shutil.copytree(small, ".", dirs_exist_ok=True)
    cli("convertalis", "T", "T", "aln", "theirs")
    read = set()

    def noting(group, attribute):
        if sys._getframe(1).f_code.co_name not in ("__post_init__", "replace"):
            read.add(attribute)
        return object.__getattribute__(group, attribute)

    monkeypatch.setattr(OptionGroup, "__getattribute__", noting)
    for line in RUNS[name]:
        cli(name, *line.split())
    (command,) = [command for command in COMMANDS if command.name == name]
    assert options_of(command) & DEFAULTS.keys() <= read


def test_python_sees_the_keywords_and_refuses_others():
    assert "alt_ali: int = 0" in pydoc.render_doc(plmdb.easy_search, renderer=pydoc.plaintext)
    with pytest.raises(TypeError, match="max_seq"):
        plmdb.Searcher("T", max_seq=3)
    declared = typing.get_type_hints(SearchKeywords)
    assert declared.pop("preset")
    groups = typing.get_type_hints(SearchOptions).values()
    assert declared == {name: hint for group in groups for name, hint in typing.get_type_hints(group).items()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serach a b c", "did you mean search?"),
        ("search a b c --max-seq 3", "did you mean --max-seqs?"),
        ("search a b c -c 80", "from 0 to 1"),
        ("easy-search a b c --format-output query,tagret", "'tagret' is not a column"),
        ("createdb a", "required"),
        ("search a b --exhaustive-search 1 c", "use --candidates all"),
    ],
)
def test_usage_errors(cli, words, message):
    assert message in cli.error(*words.split(), status=2)


def test_a_missing_file_is_one_line(cli):
    assert cli.error("easy-search", "a.fasta", "b.fasta", "out") == "plmdb: error: a.fasta: No such file or directory"


def test_a_closed_pipe_is_silent(databases):
    command = f"{sys.executable} -m plmdb easy-search T T - -e 1e4 -v 2 --format-output qseq,tseq | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (done.stdout.count("\n"), done.stderr) == (1, "")


def test_dev_stdout_appends_where_the_shell_says_so(databases):
    command = f"echo first > out; {sys.executable} -m plmdb convert2fasta Q /dev/stdout >> out; head -c 7 out"
    assert subprocess.check_output(command, shell=True) == b"first\n>"


def test_man_pages_are_up_to_date():
    pages = runpy.run_path(ROOT / "docs/make_man.py")["pages"]()
    assert {path.name: path.read_text() for path in (ROOT / "man").iterdir()} == pages, "run: make man"


@given(st.lists(st.tuples(st.integers(-(2**40), 2**40), st.floats(1e-299, 1e14), st.text()), min_size=1))
def test_cells_print_as_python_does(rows):
    whole, real, text = zip(*rows, strict=True)
    text = [own.encode().replace(b"\n", b"") for own in text]
    cells = [
        number_cells(np.array(whole)),
        number_cells(np.array(whole) / 1000, 3),
        number_cells(np.array(real), 2, True),
    ]
    lines = join_cells([*cells, text_cells(text)]).split(b"\n")[:-1]
    for line, number, value, own in zip(lines, whole, real, text, strict=True):
        plain, fixed, scientific, last = line.split(b"\t")
        assert (plain, fixed, last) == (b"%d" % number, b"%.3f" % (number / 1000), own.replace(b"\t", b" "))
        assert scientific == b"%.2e" % float(scientific)
        assert float(scientific) == pytest.approx(value, rel=0.0051, abs=0)
