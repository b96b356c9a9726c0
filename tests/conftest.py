"""The fixtures that tests of several folders use: built libraries, the stand-in driver, and the
process that runs Triton's interpreter."""

import os
import sys
from subprocess import Popen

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
def _environment(tmp_path_factory):
    """Generated C has to build without a warning, and the user's own cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join([os.environ.get("CC", "cc"), *STRICT]))
        patch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_collection_modifyitems(items):
    """Puts the test that waits for the interpreter's process last."""
    items.sort(key=lambda item: "interpreter" in item.fixturenames)


@pytest.fixture(scope="session", autouse=True)
def _interpreter_process(request, tmp_path_factory, _environment):
    """Starts pytest on kernels/interpreted_*.py, if a selected test will ask for the result.

    Those files need a process to themselves, because Triton decides on import whether it
    interprets. They take minutes, so they run while the other tests do.
    """
    if not any("interpreter" in item.fixturenames for item in request.session.items):
        yield None
        return
    folder = tmp_path_factory.mktemp("interpreter")
    log_path = folder / "log"
    files = sorted(ROOT.glob("tests/kernels/interpreted_*.py"))
    assert files, "without files, pytest would run the whole suite again"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [f"--basetemp={folder / 'tmp'}", *files]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    with (
        log_path.open("w") as log,
        Popen(command, stdout=log, stderr=log, env=environment, cwd=ROOT) as process,
    ):
        yield process, log_path
        process.kill()


@pytest.fixture
def interpreter(_interpreter_process):
    """Waits for the interpreter's process, and gives its exit status and its output."""
    process, log = _interpreter_process
    return process.wait(), log.read_text()


@pytest.fixture(scope="session")
def built(tmp_path_factory, _environment):
    """Gives a function from a spec's path in the repository to the folder of its build.

    Each spec is built once in a run, so a test must not change that folder.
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
