"""Runs the helper `route` on inputs that no ordinary batch has."""

import numpy as np
import pytest
import routing_inputs

from aotgemm.binding.calls import Strided, run_helper
from aotgemm.binding.library import Library
from aotgemm.check.gpu import gpu
from aotgemm.check.helpers.call import on_gpu
from aotgemm.check.matrix import Matrix
from aotgemm.ir.operand import Shape

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def helpers(prepared):
    return Library(prepared("layer_steps")).helpers


@pytest.mark.parametrize("check", routing_inputs.CHECKS)
@pytest.mark.parametrize("name", ["qwen", "deepseek", "sorted"])
def test_extreme_inputs(helpers, name, check):
    helper = helpers[f"layer_steps_{name}"]
    check(helper, on_gpu(helper))


@pytest.mark.parametrize("batch", [0, 3])
def test_without_tokens_the_offsets_are_0(helpers, batch):
    helper = helpers["layer_steps_qwen"]
    offsets = Matrix((1, batch + 1), "int32")
    given = {"scale": 1.0, "first_expert": 0, "offsets": offsets.strided}
    values = [given.get(operand.name, Strided()) for operand in helper.operands]
    helper.library.raise_on_error(run_helper(helper, gpu().stream, Shape(0, 1, 1, batch), values))
    written, rest_is_poison = offsets.take(np.arange(batch + 1))
    assert written.tolist() == [0] * (batch + 1)
    assert rest_is_poison
