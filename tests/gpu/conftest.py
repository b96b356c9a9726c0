import importlib.util
from functools import cache

import libraries
import pytest

from aotgemm.device.cuda import gpu
from aotgemm.device.library import Library
from aotgemm.errors import AotgemmError


@pytest.fixture(scope="session")
def ops():
    """Gives a library's ops. With no compiler here, `make gpu-libraries` has to have built it."""
    try:
        if gpu().arch != 90:
            pytest.skip(f"these libraries are for sm_90, and this is {gpu().name}")
    except AotgemmError as error:
        pytest.skip(str(error))

    @cache
    def get(name):
        if importlib.util.find_spec("cutlass"):
            libraries.build(name)
        return Library(libraries.FOLDER / name).ops

    return get
