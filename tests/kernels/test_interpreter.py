"""The Triton kernels' indexing, masks and epilogues, in Triton's interpreter."""

import os
import subprocess
import sys

import pytest
from support import ROOT

FILES = sorted(ROOT.glob("tests/kernels/interpreted_*.py"))


def test_there_are_files_to_interpret():
    assert FILES


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_triton_kernels_in_the_interpreter(file, tmp_path):
    """These files need a process to themselves, because Triton decides on import whether it
    interprets."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [f"--basetemp={tmp_path / 'tmp'}", file]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
    assert "skipped" not in result.stdout
