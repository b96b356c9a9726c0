"""Checks the calls that relay their last tiles, in the ways that `verify` does not."""

import os
import shutil
import sys

import pytest
from support import ROOT, run

from aotgemm.check import relaying
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu

pytestmark = pytest.mark.gpu

OPS = [("llm", "linear_bf16"), ("layer", "qkv_bf16"), ("layer", "out_fp8"), ("w4", "linear_int4")]


def relayed_cases(op):
    for shape, algos in relaying.algos_by_shape(op, gpu().stream, gpu().arch).items():
        case = Case(op, shape)
        for algo in algos:
            case.prepare(algo)
            assert case.call.would_relay(gpu().stream, algo)
            yield case, algo


@pytest.mark.parametrize(("library", "name"), OPS)
def test_relayed_results_are_right(ops, library, name):
    op = ops(library)[f"{library}_{name}"]
    assert relaying.algos_by_shape(op, gpu().stream, gpu().arch)
    assert list(relaying.faults(op)) == []


@pytest.mark.parametrize(("library", "name"), OPS)
def test_a_call_leaves_no_signal_for_the_next_one(ops, library, name):
    """If it did, the next call would not wait for its sums, and would seldom be caught at it."""
    for case, algo in relayed_cases(ops(library)[f"{library}_{name}"]):
        for _ in range(3):
            case.launch(algo)
        words = case.workspace.read_bits().ravel()
        assert not {0x7FA5C3D1, 0x7F962B4E} & set(words[words >> 24 == 0x7F].tolist())
        assert case.faults() == []


UNDER_SANITIZER = """
import pathlib, sys
from aotgemm.binding.library import Library
from aotgemm.check import matrix, relaying
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu

matrix.GUARD_BYTES = 0
op = Library(pathlib.Path(sys.argv[1])).ops[sys.argv[2]]
shape, algos = next(iter(relaying.algos_by_shape(op, gpu().stream, gpu().arch).items()))
case = Case(op, shape)
for algo in algos[:3]:
    assert case.check(algo) == []
"""


@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
@pytest.mark.parametrize(("library", "name"), OPS)
def test_the_sanitizers_find_nothing(prepared, library, name, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    sanitizer = ("compute-sanitizer", "--tool", tool, "--error-exitcode", "9")
    script = (sys.executable, "-c", UNDER_SANITIZER, prepared(library), f"{library}_{name}")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    assert "ERROR SUMMARY: 0 errors" in run(*sanitizer, *script, env=environment).stdout
