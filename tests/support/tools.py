"""Decides what becomes of a test that needs a program which this machine lacks."""

import os
import shutil

import pytest


def missing_tools(*programs):
    return [program for program in programs if not shutil.which(program)]


def require_tools(*programs):
    """Skips the test if a program is missing. In CI it fails, as .ci/run has installed them all."""
    if missing := missing_tools(*programs):
        message = f"there is no {', '.join(missing)}"
        if os.environ.get("CI"):
            pytest.fail(f"{message}, and CI may not skip this test")
        pytest.skip(message)
