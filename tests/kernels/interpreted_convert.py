"""The convert helper's kernel in Triton's interpreter, where fp16 stands in for bf16."""

from types import SimpleNamespace

import numpy as np
import pytest
from interpreter_launches import Buffer, launch

from aotgemm.check.helpers.convert import convert_faults
from aotgemm.ir.operand import Shape
from aotgemm.kernels.helpers import convert

pytest_plugins = ["interpreter_launches"]
# NumPy warns of the values that overflow, which the check has on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Interpreted:
    """Runs a convert helper as `check.helpers.call.on_gpu` does, and notes the algos that ran."""

    def __init__(self, source, target):
        helper = convert.define(source, target)
        self.helper = SimpleNamespace(name="convert", operands=helper.operands)
        self.recipes = convert.recipes(helper, 80)
        self.source = source
        self.target = target
        self.algos_used = set()

    def choose_algo(self, shape, placement):
        aligned = placement in ("packed", "padded") and shape.n % 8 == 0 and shape.k % 8 == 0
        for name, recipe in self.recipes.items():
            needs = recipe.needs
            takes_m = not needs.max_m or shape.m <= needs.max_m
            takes_k = not needs.max_k or shape.k <= needs.max_k
            if takes_m and takes_k and (aligned or not needs.aligned):
                return name
        raise AssertionError(f"no algo takes {shape}")

    def __call__(self, shape, placement, given):
        x = matrix(shape.m, shape.k, self.source, placement).put(given["x"])
        out = matrix(shape.m, shape.n, self.target, placement)
        order = Buffer((1, shape.n), "int32", (0, 1), present=given["order"] is not None)
        if order.present:
            order.put(given["order"])
        algo = self.choose_algo(shape, placement)
        self.algos_used.add(algo)
        launch(self.recipes[algo], shape, [x, order, out])
        result = out.take()[0]
        assert out.is_poison()
        return {"out": result}


def matrix(rows, cols, dtype, placement):
    strides = {
        "packed": (cols, 1),
        "padded": (cols + 16 + -cols % 16, 1),
        "unaligned": (2 * cols + 1, 2),
        "transposed": (1, rows + 1),
    }
    return Buffer((rows, cols), dtype, strides[placement])


def test_every_algo_passes_verifys_check():
    run = Interpreted("fp32", "fp16")
    assert list(convert_faults(run.helper, run)) == []
    assert run.algos_used == set(run.recipes)


def test_the_manuals_example_of_an_order():
    run = Interpreted("fp16", "fp32")
    given = {"x": [[10, 11, 12, 13]], "order": [2, 0, -1]}
    assert run(Shape(m=1, n=3, k=4), "packed", given)["out"].tolist() == [[12, 10, 0]]


@pytest.mark.parametrize("order", [None, np.arange(8)])
def test_an_x_without_columns_gives_zeros(order):
    run = Interpreted("fp32", "fp16")
    given = {"x": np.zeros((2, 0)), "order": order}
    assert run(Shape(m=2, n=8, k=0), "padded", given)["out"].tolist() == [[0] * 8] * 2
