"""No content of a list on the device can hang a kernel, make it write outside its outputs, or spoil
the workspace for a later call."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import libraries
import pytest
from support import ROOT
from with_garbage import functions_with_lists

from aotgemm.binding.library import Library
from aotgemm.check.matrix import GUARD_BYTES

pytestmark = pytest.mark.gpu

SHARES = 4  # of a library's functions, which can run side by side
SECONDS_TO_COUNT_AS_HUNG = 400

# Beside the shipped specs, these have every family, and the tiles that `auto` seldom picks.
OTHER_LIBRARIES = (
    "layer_steps",
    "hopper",
    "narrow",
    "fp8_weights",
    "microscaled",
    "portable",
    "tma",
    "run_time_helpers",
)


def run_with_timeout(*command):
    """Returns what the command printed. Ending a process also ends its kernels."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    timeout = ("timeout", "--signal=KILL", SECONDS_TO_COUNT_AS_HUNG)
    done = subprocess.run(
        list(map(str, (*timeout, *command))), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("watcher", ["guards", "memcheck"])
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("name", [*libraries.SHIPPED, *OTHER_LIBRARIES])
def test_garbage_in_every_list(prepared, name, share, watcher):
    """Guard bytes show a stray store of any kind. Without them, memcheck sees stray loads too."""
    functions = functions_with_lists(Library(prepared(name)))[share::SHARES]
    if not functions:
        pytest.skip("no function of this share has a list")
    script = (sys.executable, Path(__file__).with_name("with_garbage.py"), prepared(name))
    if watcher == "guards":
        output = run_with_timeout(*script, GUARD_BYTES, *functions)
    else:
        if not shutil.which("compute-sanitizer"):
            pytest.skip("there is no compute-sanitizer")
        memcheck = ("compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "9")
        output = run_with_timeout(*memcheck, *script, 0, *functions)
        assert "ERROR SUMMARY: 0 errors" in output
    calls = int(re.search(r"(\d+) calls with garbage", output)[1])
    print(calls, "calls with garbage")
    assert calls >= 7 * len(functions)


ALTERNATING_OFFSETS = """
import sys, numpy, pathlib
from aotgemm.binding.library import AUTO, Library
from aotgemm.check.case import Case
from aotgemm.ir.program import OFFSETS

op = Library(pathlib.Path(sys.argv[1])).ops["moe_linear_bf16"]
case = Case(op, (256, 4096, 14336, 8), given={"offsets": [0, *[256] * 8]})
case.matrices[OFFSETS].write_list(numpy.array([0, 256, 0, 256, 0, 256, 0, 256, 0]))
for algo in [AUTO, *(algo.id for algo in op.algos)]:
    print(algo, flush=True)
    assert case.check(algo) == []
"""


def test_the_groups_before_the_offsets_go_down_are_right(prepared):
    run_with_timeout(sys.executable, "-c", ALTERNATING_OFFSETS, prepared("moe"))
