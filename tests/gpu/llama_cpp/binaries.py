"""Finds llama.cpp's binaries and what prepare.py made, and reads our line in llama.cpp's log."""

import os
import re
import subprocess
from pathlib import Path

import pytest

BIN_VARIABLE = "AOTGEMM_LLAMA_CPP_BIN"
PREPARED = Path(__file__).resolve().parents[3] / "build" / "gpu" / "llama_cpp"
SHIM = PREPARED / "backend_ops_shim.so"
WRITE_LOGITS = PREPARED / "write_logits"
SMOLLM2_Q8_0 = PREPARED / "smollm2-Q8_0.gguf"
SMOLLM2_TOKENS = PREPARED / "smollm2-tokens.json"


def bin_folder():
    """The folder of llama.cpp's binaries. It skips the test if something has not been built."""
    if not os.environ.get(BIN_VARIABLE):
        pytest.skip(f"{BIN_VARIABLE} does not name the bin folder of a llama.cpp with aotgemm")
    if not PREPARED.is_dir():
        pytest.skip(f"tests/gpu/llama_cpp/prepare.py has not made {PREPARED}")
    return Path(os.environ[BIN_VARIABLE]).resolve()


def environment(folder, **variables):
    """The environment for a program that uses the llama.cpp libraries in this folder."""
    library_path = [str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(library_path)} | variables


def quantize(folder, source, target, file_type):
    """Runs this folder's llama-quantize, on one thread and without starting CUDA."""
    result = subprocess.run(
        [folder / "llama-quantize", "--allow-requantize", source, target, file_type, "1"],
        env=environment(folder, CUDA_VISIBLE_DEVICES=""),
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stderr
    return target


def matrices_taken(log):
    """How many matrices we took, over all our lines in this log."""
    return sum(int(count) for count in re.findall(r"aotgemm: took (\d+) of \d+ ", log))


def reasons_for_leaving(log):
    """The reasons that our lines in this log give for leaving matrices to llama.cpp."""
    return re.findall(r"; left \d+ \((.*?)\)(?=;|$)", log, re.MULTILINE)
