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
def _environment(tmp_path_factory):
    """Generated C has to build without a warning, and the user's own cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join([os.environ.get("CC", "cc"), *STRICT]))
        patch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def built(tmp_path_factory, _environment):
    """Builds a spec of the repository, once."""
    from aotgemm.builder.library import build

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
    return built("tests/sample.yaml")


@pytest.fixture(scope="session")
def standin_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("standin") / "libcuda.so.1"
    compile_standin(path)
    return path


@pytest.fixture
def driver(standin_file, tmp_path):
    standin = Standin(standin_file, tmp_path)
    yield standin
    assert standin.c.standin_violations() == 0


@pytest.fixture
def library(driver, sample):
    return driver.open(sample)


@pytest.fixture
def good(tmp_path):
    """A folder with a good build in it."""
    from aotgemm.builder.library import build

    build(write_spec(tmp_path, fallback="false"), tmp_path / "out")
    return tmp_path / "out"
