"""Builds the harness in harness/, runs it, and reads what it prints."""

import os
import re
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

from pinned_source import GGML
from support import run

# An error is relative to the element's size plus the typical size of its tensor's elements.
# Rounding to bf16 changes a value by up to 2^-8 of its size.
NO_ROUNDING = 2**-16  # The graphs' inputs are exact in bf16, and only fp32's errors remain.
ONE_ROUNDING = 2**-8
FEW_ROUNDINGS = 2**-5
MANY_ROUNDINGS = 2**-3  # A value that was read from the wrong place is off by about 1.
# ggml's own kernels for quantized weights round the activations to 8-bit integers.
GGML_ROUNDINGS = 2**-4


def build_harness(folder, pinned, aotgemm_folder, standin_file):
    settings = {
        "GGML": pinned / GGML,
        "AOTGEMM": aotgemm_folder,
        "STANDIN": standin_file,
        "GGML_AOTGEMM": "ON",
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", Path(__file__).parent / "harness", "-B", folder, *definitions)
    run("cmake", "--build", folder, "--parallel", len(os.sched_getaffinity(0)))
    return folder / "harness"


def took(taken, candidates, reason=None):
    """Returns the line that our part logs."""
    line = f"aotgemm: took {taken} of {candidates} quantized matrices on CUDA0"
    return f"{line}; left {candidates - taken} ({reason})" if reason else line


class Run:
    """One run of the harness. `switch` is the value of GGML_AOTGEMM, or None to leave it unset."""

    def __init__(self, program, scenario="evaluate_once", switch=None, **options):
        environment = {key: value for key, value in os.environ.items() if "GGML_" not in key}
        # Without fusion, the reference writes every node, so that a callback's can be compared.
        environment |= {"GGML_NO_BACKTRACE": "1", "GGML_CPU_DISABLE_FUSION": "1"}
        if switch is not None:
            environment["GGML_AOTGEMM"] = switch
        command = [program, scenario, *(f"{name}={value}" for name, value in options.items())]
        self.done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=300
        )
        self.lines = defaultdict(list)
        for line in self.done.stdout.splitlines():
            kind, text = line.split(": ", 1)
            self.lines[kind].append(text)

    @property
    def log(self):
        return self.lines["info"]

    @property
    def steps(self):
        """What the fake GPU did, in order.

        A call of the library is in lower case, and has the op's name without its dtype. After that
        come the optional operands that it got, as in `linear_add+bias+residual`. A step in upper
        case lists the nodes that ggml computed before it came to one of ours.
        """
        return [re.sub(r"_(q4_k|mxfp4)(_to_bf16)?", "", step) for step in self.lines["step"]]

    def numbers(self, kind):
        return [float(text) for text in self.lines[kind]]

    def assert_succeeded(self):
        """The harness itself checks its guard bytes, and the stand-in driver's violations."""
        assert self.done.returncode == 0, self.done.stdout + self.done.stderr

    def assert_right(self, bound):
        self.assert_succeeded()
        assert max(self.numbers("error")) <= bound

    def assert_refused(self, attempt):
        assert self.done.returncode == -signal.SIGABRT, self.done.stdout + self.done.stderr
        assert f"the weights 'matrix', and llama.cpp tried to {attempt}" in self.done.stderr
        assert "GGML_AOTGEMM=0" in self.done.stderr
