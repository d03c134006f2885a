"""The kernel tests again, with each narrower instruction set forced in turn."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT
from numba.core.codegen import get_host_cpu_features

TARGETS = {
    "avx2-vnni": ("haswell", "+avx2,+fma,+avxvnni"),
    "avx2": ("haswell", "+avx2,+fma"),
    "portable": ("generic", ""),
}
SCRIPT = """
import sys, pytest
from plmdb.kernels.simd import INSTRUCTION_SET
assert INSTRUCTION_SET == sys.argv[1], INSTRUCTION_SET
sys.exit(pytest.main(["-q", "-m", "kernel", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""
FILES = [
    "tests/test_alignment.py",
    "tests/test_decoding.py",
    "tests/test_neighbours.py",
    "tests/test_encoders.py",
    "tests/test_fast.py",
]


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_pass(name):
    cpu, features = TARGETS[name]
    if not set(filter(None, features.split(","))) <= set(get_host_cpu_features().split(",")):
        pytest.skip(f"this CPU lacks {name}")
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, name, *FILES], env=environment, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
