"""Checks the results of the helpers that take a model's constants at run time."""

import pytest
import routing_inputs

from aotgemm.binding.library import Library
from aotgemm.check.helpers.call import on_gpu
from aotgemm.check.helpers.dynamic_routing import ROUTERS, with_router
from aotgemm.check.verify import HELPER_CHECKS

pytestmark = pytest.mark.gpu

NAMES = ("route", "route_fp32", "sort", "combine", "rope", "rope_fp8", "layer_norm", "activation")


@pytest.fixture(scope="module")
def helpers(prepared):
    return Library(prepared("run_time_helpers")).helpers


@pytest.mark.parametrize("name", NAMES)
def test_verify_finds_no_fault(helpers, name):
    helper = helpers[f"run_time_helpers_{name}"]
    assert list(HELPER_CHECKS[helper.kind](helper)) == []


@pytest.mark.parametrize("check", routing_inputs.CHECKS)
@pytest.mark.parametrize(
    "router", [router for router in ROUTERS if router.renormalize and router.top_k <= 10], ids=str
)
def test_routing_on_extreme_inputs(helpers, router, check):
    helper = helpers["run_time_helpers_route_fp32"]
    check(*with_router(helper, on_gpu(helper), router))
