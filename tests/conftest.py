"""The fixtures that tests of several folders use: built libraries and the stand-in driver. This
file also says how the tests are shared out when several processes run them."""

import os

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, STRICT, Standin, compile_standin, write_spec

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _environment(request, tmp_path_factory):
    """Generated C has to build without a warning, and the user's own cache is left alone."""
    run_folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        # The workers of pytest-xdist share one cache, so that they compile no kernel twice.
        run_folder = run_folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join([os.environ.get("CC", "cc"), *STRICT]))
        patch.setenv("AOTGEMM_CACHE_DIR", str(run_folder / "cache"))
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Puts the tests into the groups of pytest-xdist, each of which runs in one worker.

    A file's tests share their fixtures, so they form a group. The GPU tests must have the GPU to
    themselves, and llama.cpp's tests share one download, so each of those folders is one group.
    """
    if not config.pluginmanager.hasplugin("xdist"):
        return
    for item in items:
        folder = item.path.parent.name
        group = folder if folder in ("gpu", "llama_cpp") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def built(tmp_path_factory, _environment):
    """Gives a function from a spec's path in the repository to the folder of its build.

    Each spec is built once in a process, so a test must not change that folder.
    """
    from aotgemm.builder.build import build

    folders = {}

    def get(spec):
        if spec not in folders:
            folders[spec] = tmp_path_factory.mktemp("built")
            build(ROOT / spec, folders[spec])
        return folders[spec]

    return get


@pytest.fixture(scope="session")
def tiny(built):
    return built("specs/tiny.yaml")


@pytest.fixture(scope="session")
def sample(built):
    return built("tests/specs/sample.yaml")


@pytest.fixture(scope="session")
def standin_file(tmp_path_factory):
    """The path of the compiled stand-in driver."""
    path = tmp_path_factory.mktemp("standin") / "libcuda.so.1"
    compile_standin(path)
    return path


@pytest.fixture
def driver(standin_file, tmp_path):
    """A fresh stand-in driver. The test fails if a call broke a rule of the real driver."""
    standin = Standin(standin_file, tmp_path)
    yield standin
    assert standin.c.standin_violations() == 0


@pytest.fixture
def library(driver, sample):
    """The library of tests/specs/sample.yaml, on the test's stand-in driver."""
    return driver.open(sample)


@pytest.fixture
def good(tmp_path):
    """A folder with a finished build in it, which the test may damage or build over."""
    from aotgemm.builder.build import build

    build(write_spec(tmp_path, fallback="false"), tmp_path / "out")
    return tmp_path / "out"
