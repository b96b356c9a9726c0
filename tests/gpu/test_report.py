"""Runs `aotgemm report` as a user would, and through it verify, tune and bench."""

import os
import subprocess
import sys

import pytest
from libraries import ROOT

from aotgemm.check.gpu import gpu
from aotgemm.formats.tuning import read_tuning

pytestmark = pytest.mark.gpu


def report(folder, op, cwd):
    command = [sys.executable, "-m", "aotgemm", "report", folder, "--op", op]
    path = os.pathsep.join([str(ROOT), *sys.path])
    return subprocess.run(
        [*command, "-m", "8", "--nk", "512", "256"],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_it_writes_a_report_and_a_tuning_file(prepared, ops, tmp_path):
    op = next(iter(ops("tiny")))
    done = report(prepared("tiny"), op, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "tiny.report.txt").read_text()
    assert f"{gpu().name}: sm_90" in text
    assert "All results match float64" in text
    assert "geometric mean" in text
    assert text.endswith((tmp_path / "tiny.tuning.jsonl").read_text())
    entries = read_tuning(tmp_path / "tiny.tuning.jsonl")
    assert {(e.gpu, e.op, e.m, e.n, e.k) for e in entries} == {(gpu().name, op, 8, 512, 256)}


def test_a_step_that_fails_does_not_stop_the_next(prepared, ops, tmp_path):
    (tmp_path / "tiny.tuning.jsonl").mkdir()
    done = report(prepared("tiny"), next(iter(ops("tiny"))), tmp_path)
    assert done.returncode == 1
    assert done.stderr == "error: tune failed; attach tiny.report.txt to a bug report\n"
    text = (tmp_path / "tiny.report.txt").read_text()
    assert "is a directory" in text
    assert "geometric mean" in text
