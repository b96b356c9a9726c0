"""The pinned llama.cpp, a copy of it with aotgemm installed, and the harness built from both."""

import shutil
from functools import partial

import pytest
from harness_runs import Run, build_harness
from installing import BACKEND, install, write_small_spec
from pinned_source import pinned_source
from tools import require_tools


@pytest.fixture(scope="session")
def pinned():
    return pinned_source()


@pytest.fixture(scope="session")
def small_spec(tmp_path_factory):
    return write_small_spec(tmp_path_factory.mktemp("spec"))


@pytest.fixture(scope="session")
def installed(pinned, small_spec, tmp_path_factory, _environment):
    """A copy of llama-cpp-python's source after install.py. A test must not change it."""
    checkout = tmp_path_factory.mktemp("installed") / "llama-cpp-python"
    shutil.copytree(pinned, checkout)
    status, output = install(checkout, "--spec", small_spec)
    assert status == 0, output
    return checkout


@pytest.fixture(scope="session")
def harness(pinned, installed, standin_file, tmp_path_factory):
    """Gives a function that runs the harness, and returns a `Run`."""
    require_tools("cmake", "make", "c++")
    aotgemm_folder = installed / "vendor" / "llama.cpp" / BACKEND / "aotgemm"
    folder = tmp_path_factory.mktemp("harness")
    return partial(Run, build_harness(folder, pinned, aotgemm_folder, standin_file))
