"""The suite's commands name scripts, libraries and ops that exist."""

import fnmatch
from itertools import pairwise
from statistics import median

import pytest
from support import ROOT, write_spec

import aotgemm
from aotgemm.spec.resolve import read_spec
from benchmarks.real_models import MATRICES, random_shapes
from benchmarks.suite import building
from benchmarks.suite.catalog import BENCHMARKS, LIBRARIES, PATHS, Library
from benchmarks.suite.measuring import COMMIT_FILE

VALUES = {name: name for name in (*LIBRARIES, *PATHS, "seed", "scratch")}


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specs")
    return {
        name: read_spec(building.spec_file(library, folder / f"{name}.yaml"))
        for name, library in LIBRARIES.items()
    }


def test_each_command_has_a_script_that_records_and_ops_that_are_built(specs):
    for name, benchmark in BENCHMARKS.items():
        script, *arguments = benchmark.words(VALUES)
        assert "record(" in (ROOT / "benchmarks" / script).read_text(), name
        ops = [op.name for library in benchmark.libraries for op in specs[library].ops]
        for option, value in pairwise(arguments):
            if option == "--op":
                assert fnmatch.filter(ops, value), name


def test_the_untuned_libraries_have_no_tuning_and_the_others_keep_theirs(specs):
    tuned = {name for name, spec in specs.items() if any(op.tuned for op in spec.ops)}
    assert tuned == {"llm", "fp8", "w4", "narrow", "layer", "unfused", "portable"}


@pytest.mark.slow
def test_a_built_library_has_what_measuring_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "current_commit", lambda: "abc123")
    library = Library(str(write_spec(tmp_path)), changes={"fallback": False})
    building.build("small", library, tmp_path / "libraries")
    folder = tmp_path / "libraries" / "small"
    assert len(aotgemm.load(folder).linear_bf16.algos) == 1
    assert (folder / COMMIT_FILE).read_text() == "abc123\n"
    assert not (folder / "obj").exists()


def test_random_shapes_follow_their_seed_and_are_log_uniform_in_their_range():
    shapes = random_shapes(1000, seed=3, m_range=(100, 10000))
    assert shapes == random_shapes(1000, seed=3, m_range=(100, 10000))
    assert shapes != random_shapes(1000, seed=4, m_range=(100, 10000))
    assert {(n, k) for _, n, k in shapes} <= set(MATRICES)
    all_m = [m for m, _, _ in shapes]
    assert 100 <= min(all_m) < 110
    assert 9000 < max(all_m) <= 10000
    assert 800 < median(all_m) < 1250


def test_the_default_random_shapes_are_those_that_the_manual_measured():
    assert {(495, 3584, 18944), (2645, 576, 1536)} <= set(random_shapes(200, seed=0))
