"""The helpers that take a model's constants at run time, in Triton's interpreter."""

import importlib
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
import routing_inputs
from interpreter_launches import Buffer

from aotgemm.check.helpers.activation import activation_faults
from aotgemm.check.helpers.call import cache_at, cache_axes
from aotgemm.check.helpers.combine import combine_faults
from aotgemm.check.helpers.dynamic_routing import (
    SORTS,
    Router,
    sort_experts_faults,
    with_router,
    with_top_k,
)
from aotgemm.check.helpers.layer_norm import layer_norm_faults
from aotgemm.check.helpers.rope import MODELS, rope_faults
from aotgemm.check.helpers.route import route_faults
from aotgemm.formats.run_time_extents import operands_of_call

pytest_plugins = ["interpreter_launches"]
# NumPy warns of overflows and NaNs.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def buffer_for(operand, shape, aligned, given):
    value = given.get(operand.name, ())
    if operand.kind == "cache" and value is not None:
        row_stride = shape.k + 2
        cache = Buffer((prod(cache_axes(given)), shape.k), operand.dtype, (row_stride, 1))
        cache.strides = cache_at(0, row_stride, given)._asdict()
        return cache
    rows, cols = operand.extent(*shape)
    by_rows = aligned or operand.passed_as == "address"
    strides = (cols + 16 - cols % 16, 1) if by_rows else (2, 2 * rows + 1)
    buffer = Buffer((rows, cols), operand.dtype, strides, present=value is not None)
    if value is not None and not operand.output:
        buffer.put(np.reshape(value, (rows, cols)))
    return buffer


def suits(needs, shape, aligned):
    has_whole_rows = aligned and max(shape.n, shape.k) % 8 == 0
    fits_sizes = shape.k <= (needs.max_k or shape.k) and shape.m <= (needs.max_m or shape.m)
    return fits_sizes and (has_whole_rows or not needs.aligned)


def launch(module, recipe, shape, values):
    """Launches as the runtime does. A size of 0 gets the grid of a size of 1."""

    def value_of(arg):
        if arg.kind.endswith("stride"):
            return values[arg.value].strides[arg.kind]
        return shape._asdict().get(arg.kind, values[arg.value])

    for job, description in recipe.launches:
        grid = description.grid
        ctas = -(-max(shape.m, 1) // grid.m) * grid.ctas
        ctas *= max(shape.batch, 1) if grid.over_batch else 1
        ctas *= -(-shape.n // grid.n) if grid.n else 1
        call = module.kernel_call(job)
        call.kernel[(ctas,)](**call.parameters(value_of), **call.all_constants)


def interpreted(kind, *options):
    """Returns what the checks read of a helper, and a function that runs it as `on_gpu` does."""
    module = importlib.import_module(f"aotgemm.kernels.helpers.{kind}")
    helper = module.define(*options)
    recipes = module.recipes(helper, 80).values()

    def run(shape, placement, given):
        aligned = placement in ("packed", "padded")
        values = {}
        for operand in operands_of_call(kind, helper.operands, {**given, "k": shape.k}):
            value = given.get(operand.name)
            if operand.passed_as in ("float", "integer"):
                values[operand.name] = value
            elif isinstance(value, str):
                values[operand.name] = values[value]
            else:
                values[operand.name] = buffer_for(operand, shape, aligned, given)
        recipe = next(recipe for recipe in recipes if suits(recipe.needs, shape, aligned))
        launch(module, recipe, shape, list(values.values()))
        outputs = {o.name: values[o.name] for o in helper.operands if o.output}
        results = {name: output.take()[0] for name, output in outputs.items() if output.present}
        assert all(output.is_poison() for output in outputs.values())
        return results

    return SimpleNamespace(name=kind, operands=helper.operands), run


# The interpreter takes time for each expert's CTA, so these routers are small.
@pytest.mark.parametrize(
    "router",
    [
        Router(6, 2, renormalize=0),
        Router(20, 3, sigmoid=1, n_group=10, topk_group=3),
    ],
    ids=str,
)
def test_dynamic_route(router):
    helper, run = with_router(*interpreted("dynamic_route", "fp16"), router)
    assert list(route_faults(helper, run, tokens=(1, 2, 2))) == []


@pytest.mark.parametrize("check", routing_inputs.CHECKS[:3])
def test_dynamic_route_on_extreme_inputs(check):
    check(*with_router(*interpreted("dynamic_route", "fp16"), Router(384, 3)))


def test_a_set_that_is_wider_than_a_tile_is_scored_by_its_two_best():
    _, run = with_router(
        *interpreted("dynamic_route", "fp32"), Router(120, 1, sigmoid=1, n_group=3)
    )
    logits = np.full((2, 120), -9.0)
    logits[:, 0] = 5  # the best expert, in a set that has no second good one
    logits[0, [41, 73]] = 1, 2  # these share a column of the tile
    logits[1, [81, 119]] = 1  # these tie
    assert routing_inputs.call(run, logits, batch=0)["experts"].tolist() == [73, 81]


def test_sort_experts():
    assert list(sort_experts_faults(*interpreted("sort_experts"), SORTS[:-1])) == []


def test_dynamic_combine():
    helper, run = with_top_k(*interpreted("dynamic_combine", "fp16"), top_k=9)
    assert list(combine_faults(helper, run, shapes=((1, 520), (2, 8), (3, 77)))) == []


def test_rope():
    """Together, these models use every argument. The GPU tests take all the models."""
    names = ("MiniMax", "Gemma 4", "Gemma 4 with v from k", "DeepSeek's latent", "odd offsets")
    helper, run = interpreted("rope", "fp16", "fp32", "e4m3", "int64")
    assert list(rope_faults(helper, run, {name: MODELS[name] for name in names})) == []


def test_layer_norm():
    assert list(layer_norm_faults(*interpreted("layer_norm", "fp32"))) == []


def test_activation():
    assert list(activation_faults(*interpreted("activation", "fp16"))) == []
