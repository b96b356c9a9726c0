"""A call that fails costs a race only that call, and the rows say so.

The project does not depend on PyTorch, so a mock takes its place, and the times are made up.
"""

import importlib
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from support import ROOT

from aotgemm.measure import timing

L2_BYTES = 50 << 20
TIMES = {"ours": 2.0, "peer fast": 1.0, "peer slow": 4.0}


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setitem(sys.modules, "torch", mock.MagicMock())
    module = importlib.import_module("torch_harness")
    module.gpu = lambda: SimpleNamespace(l2_bytes=L2_BYTES, launch=mock.Mock())
    module.support_kernel = mock.Mock()
    yield module
    del sys.modules["torch_harness"]


@pytest.fixture
def race(harness, monkeypatch):
    module = importlib.import_module("checked_race")
    module.checked_error = lambda call, *_: call()
    monkeypatch.setattr(timing, "race", lambda graphs, *_: {name: TIMES[name] for name in graphs})
    yield module.Race("a problem", module.Failures())
    del sys.modules["checked_race"]


def works():
    return 0.01


def fails_after(count):
    """A call's first run is its check, and the later ones are in a graph's capture."""
    return mock.Mock(side_effect=[*[works()] * count, RuntimeError("a made-up failure")])


def run(race, fast, slow):
    check = {"d": None, "expected": None, "tolerance": 1}
    race.enter("ours", lambda: {"ours": works}, **check)
    race.enter("peer", lambda: {"peer fast": fast, "peer slow": slow}, **check)
    return race.run(["peer"], launches=2)


def test_the_ratio_is_to_the_peers_fastest_call(race):
    assert [(row["ratio"], row["dropped"]) for row in run(race, works, works)] == [(0.5, [])] * 2


@pytest.mark.parametrize("good_runs", [0, 1], ids=["in the check", "in the capture"])
def test_a_call_that_fails_is_named_in_the_rows(race, harness, good_runs):
    rows = run(race, fails_after(good_runs), works)
    assert [(row["ratio"], row["dropped"]) for row in rows] == [(2.0, ["peer fast"])] * 2
    assert race.failures.messages == []
    graph = harness.torch.cuda.CUDAGraph.return_value
    assert graph.capture_end.call_count == graph.capture_begin.call_count > 0


def test_a_peer_with_no_call_left_is_a_failure(race):
    rows = run(race, fails_after(0), fails_after(1))
    assert [(row["times"], "ratio" in row) for row in rows] == [({"ours": 2.0}, False)] * 2
    assert race.failures.messages == ["peer on a problem"]


def test_a_graph_on_small_weights_reads_many_times_the_size_of_l2(harness):
    weight_bytes = 768 * 768 // 2
    assert harness.launches_in_a_graph(8, weight_bytes) * weight_bytes >= 8 * L2_BYTES
    assert harness.launches_in_a_graph(8, L2_BYTES) == 96
