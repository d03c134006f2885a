"""The docs' commands, as written, with the default model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import EXAMPLES, ROOT, program

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(*words):
    done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_recipe_runs():
    program("mmseqs")
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S):
        if language == "snakemake":
            Path("Snakefile").write_text(code)
            run("snakemake", "--cores", "4")
        elif language == "python":
            assert "K4G713" in run(sys.executable, "-c", code)
        else:
            run("bash", "-euc", code)
    assert {line.split("|")[1] for line in Path("rescued.m8").read_text().splitlines()} == {"K4G713"}
    assert "Q4UKL7" in Path("rescored.m8").read_text()
    assert Path("msas/K4G713.a3m").read_text().count(">") == 5
    assert len(Path("annotations.tsv").read_text().splitlines()) == 4


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion_knows_the_options(shell):
    assert "--max-seqs" in run("plmdb", "--print-completion", shell)
