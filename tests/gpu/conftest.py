"""Defines the fixtures that give the GPU tests their libraries, or skip them without a Hopper."""

import importlib.util
from functools import cache

import libraries
import pytest

from aotgemm.binding.library import Library
from aotgemm.check.gpu import gpu
from aotgemm.errors import AotgemmError


@pytest.fixture(scope="session")
def prepared():
    """A function from a library's name to its folder. It builds the library if the compilers are
    installed. Otherwise `make gpu-libraries` has to have built it."""
    try:
        if gpu().arch != 90:
            pytest.skip(f"these libraries are for sm_90, and this is {gpu().name}")
    except AotgemmError as error:
        pytest.skip(str(error))

    @cache
    def get(name):
        if importlib.util.find_spec("cutlass"):
            libraries.build(name)
        return libraries.FOLDER / name

    return get


@pytest.fixture(scope="session")
def ops(prepared):
    """A function from a library's name to its ops by name."""
    return cache(lambda name: Library(prepared(name)).ops)
