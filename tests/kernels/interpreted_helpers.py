"""The helpers' kernels in Triton's interpreter."""

import importlib
import json
from itertools import pairwise
from types import SimpleNamespace

import layer_steps
import numpy as np
import pytest
import routing_inputs
import stored_formats
from interpreter_launches import Buffer, launch, pointers_to, read_ops
from support import write_spec

from aotgemm.binding.checkpoint import TENSORS, format_of
from aotgemm.check.bounds import first_wrong, rounded, stored
from aotgemm.check.helpers.combine import combine_faults
from aotgemm.check.helpers.rms_norm import rms_norm_faults
from aotgemm.check.helpers.route import route_faults
from aotgemm.check.helpers.triangular_solve import random_system
from aotgemm.ir.checkpoint import SCALE_TYPES
from aotgemm.kernels.families import parse_name
from aotgemm.kernels.helpers import pack, quantize, route, triangular_solve
from aotgemm.kernels.triton_gemm.launches import recipe
from aotgemm.spec.resolve import read_spec

pytest_plugins = ["interpreter_launches"]


@pytest.mark.parametrize("scaling", ["row", "block"])
@pytest.mark.parametrize(("to", "largest"), [("e4m3", 448), ("e5m2", 57344), ("int8", 127)])
@pytest.mark.parametrize(("algo", "k"), [(0, 208), (-2, 4240), (-1, 131), (-1, 0)])
def test_quantizers(scaling, to, largest, algo, k):
    program = quantize.define("fp16", to, scaling)
    m = 9
    sizes = [operand.extent(m, 1, k) for operand in program.operands]
    x, scales, a = buffers = [
        Buffer(size, operand.dtype, (size[1] + 16, 1) if algo != -1 else (1, m + 1))
        for operand, size in zip(program.operands, sizes, strict=True)
    ]
    x.put(np.random.default_rng(0).standard_normal((m, k)) * np.arange(m)[:, None])
    plan = list(quantize.recipes(program, 80).values())[algo]
    launch(plan, (m, 1, k, 1), buffers)
    for index in range(sizes[1][1]):
        cols = slice(None) if scaling == "row" else slice(128 * index, 128 * index + 128)
        values = x.get((0, slice(None), cols)).astype(np.float32)
        most = np.abs(values).max(axis=1, initial=0)
        expected = np.where(most == 0, 1, most / np.float32(largest))
        assert np.array_equal(scales.take((0, slice(None), index)), expected)
        # The interpreter's fma rounds twice, so a tie may go either way.
        ends = [stored(values / expected[:, None] * (1 + e), to) for e in (-3e-7, 3e-7)]
        got = a.take((0, slice(None), cols))
        assert ((got == ends[0].astype(float)) | (got == ends[1].astype(float))).all()
    assert scales.is_poison()
    assert a.is_poison()


def test_the_static_quantizer():
    helper = quantize.define("fp16", "e4m3", "tensor")
    values = np.arange(-600.0, 600).reshape(3, -1)
    values[0, :2] = -np.inf, np.inf
    x, a = (Buffer((3, 400), dtype, (416, 1)) for dtype in ("fp16", "e4m3"))
    scale = Buffer((1, 1), "fp32", (1, 1)).put(0.5)
    for plan in quantize.recipes(helper, 80).values():
        launch(plan, (3, 1, 400, 1), [x.put(values), scale, a])
        assert np.array_equal(a.take()[0], rounded(values * 2, "e4m3"))
        assert a.is_poison()


def launch_empty(plan, shape, buffers):
    """Launches `route` as the runtime does when `m` or `batch` is 0: its grid counts a 0 as 1."""

    def value(arg):
        if arg.kind.endswith("stride"):
            return buffers[arg.value].strides[arg.kind]
        return (shape._asdict() | {"null": 0}).get(arg.kind, buffers[arg.value])

    for job, description in plan.launches:
        grid = description.grid
        call = route.kernel_call(job)
        ctas = -(-max(shape.m, 1) // grid.m) * (max(shape.batch, 1) if grid.over_batch else 1)
        call.kernel[(ctas,)](**call.parameters(value), **call.all_constants)


def interpreted(helper, recipes):
    """Returns a function that runs the helper in the interpreter, as the result of
    `check.helpers.call.on_gpu` runs it on the GPU."""

    def run(shape, placement, given):
        aligned = placement in ("packed", "padded")
        buffers = {}
        for operand in helper.operands:
            value = given.get(operand.name, ())
            rows, cols = operand.extent(*shape)
            if operand.passed_as in ("float", "integer") or isinstance(value, str):
                buffers[operand.name] = buffers[value] if isinstance(value, str) else value
                continue
            by_rows = aligned or operand.passed_as == "address"
            strides = (cols + 16 - cols % 16, 1) if by_rows else (2, 2 * rows + 1)
            buffers[operand.name] = Buffer((rows, cols), operand.dtype, strides, value is not None)
            if value is not None and not operand.output:
                buffers[operand.name].put(np.reshape(value, (rows, cols)))
        whole = aligned and max(shape.n, shape.k) % 8 == 0
        plan = next(
            plan
            for plan in recipes
            if (whole or not plan.needs.aligned) and shape.k <= (plan.needs.max_k or shape.k)
        )
        launcher = launch if shape.m and shape.batch else launch_empty
        launcher(plan, shape, list(buffers.values()))
        outputs = {o.name: buffers[o.name] for o in helper.operands if o.output}
        results = {name: buffer.take()[0] for name, buffer in outputs.items() if buffer.present}
        assert all(buffer.is_poison() for buffer in outputs.values())
        return results

    return run


def helper_of(tmp_path, name):
    """For one of `layer_steps.HELPERS`, returns its kind, the description that the checks read,
    and the function that runs it."""
    entry = {"dtype": "fp16"} | layer_steps.HELPERS[name]
    entry |= {"experts": 16} if name == "qwen" else {}
    (use,) = read_spec(write_spec(tmp_path, helpers=json.dumps({name: entry}))).helpers
    module = importlib.import_module(f"aotgemm.kernels.helpers.{use.kind}")
    helper = module.define(*use.options)
    run = interpreted(helper, list(module.recipes(helper, 80).values()))
    description = SimpleNamespace(
        name=name, operands=helper.operands, settings=dict(helper.settings)
    )
    return use.kind, description, run


@pytest.mark.parametrize("name", [name for name in layer_steps.HELPERS if name != "static"])
def test_helpers(tmp_path, name):
    kind, helper, run = helper_of(tmp_path, name)
    checks = {"rms_norm": rms_norm_faults, "combine": combine_faults}
    faults = checks[kind](helper, run) if kind in checks else route_faults(helper, run, (1, 4, 3))
    assert list(faults) == []


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy warns of overflows and NaNs.
@pytest.mark.parametrize("check", routing_inputs.CHECKS)
@pytest.mark.parametrize("name", ["deepseek", "sorted"])
def test_route_on_extreme_inputs(tmp_path, name, check):
    _, helper, run = helper_of(tmp_path, name)
    check(helper, run)


def test_route_without_tokens_writes_offsets_of_0(tmp_path):
    _, helper, run = helper_of(tmp_path, "sorted")
    no_logits = np.zeros((0, helper.settings["experts"]))
    assert routing_inputs.call(run, no_logits, batch=3)["offsets"].tolist() == [0] * 4
    assert routing_inputs.call(run, no_logits, batch=0)["offsets"].tolist() == [0]


def packed_from(part, program, cut, k=None, order=None):
    """Packs the weights as runtime/pack.c does, in two launches that meet at row `cut`."""
    k = k or part.k
    order_bytes = np.array([] if order is None else order, np.int32).view(np.int8)
    order_buffer = Buffer((1, order_bytes.size), "int8", (0, 1), order is not None).put(order_bytes)
    operand = program.operands[1]
    arrays = [vars(part)[name] for name in TENSORS]
    size = operand.extent(1, part.n, k)
    packed = Buffer(size, "int8", (size[1], 1))
    tensors = []
    for array in arrays:
        data = np.frombuffer(b"" if array is None else array.tobytes(), np.int8)
        tensors.append(Buffer((1, data.size), "int8", (0, 1), array is not None).put(data))
    bits = part.bits or (4 if part.format == "awq" else operand.packing.bits)
    scale_type = SCALE_TYPES["fp32" if getattr(part.scales, "itemsize", 0) == 4 else "fp16"]
    group = part.k if part.group_size < 0 else part.group_size or operand.packing.group
    source = format_of(part).value, bits, scale_type, part.n, part.k, group, part.scale_rows or 1
    (plan,) = pack.recipes(pack.define(operand.packing), 80).values()
    for top, end in pairwise((0, cut, part.n)):
        numbers = (*source, top, 1, end - top, part.first_col, top)
        launch(
            plan,
            (-(-end // 16) - top // 16, part.n, k, 1),
            [packed, *tensors, *numbers, order_buffer],
        )
    return packed


# One case for each format. The GPU tests take them all.
@pytest.mark.parametrize("case", {case[2]: case for case in stored_formats.CASES}.values())
def test_a_checkpoints_weights_come_through_packing_and_the_product(tmp_path, case):
    sample, dtype, format, fields = case
    n, k = stored_formats.N, stored_formats.K
    program = read_ops(tmp_path, [], stored_formats.dtype_of(dtype, "fp16"))[0].program
    w = packed_from(stored_formats.checkpoint(sample, format, fields), program, cut=len(sample))
    a = Buffer((k, k), "fp16", (k, 1)).put(np.eye(k))
    d = Buffer((k, n), "fp32", (n + 16, 1))
    expected = stored_formats.expected(sample, dtype, "fp16")
    for algo in ("256x64x256_s2_w4_swap", "256x64x32_s2_w4"):  # over a chunk, and under a group
        launch(recipe(parse_name(f"triton_{algo}"), program, 80), (k, n, k, 1), [a, w, d], program)
        stored_formats.assert_weights(d.take()[0].T, expected, dtype)
        assert d.is_poison()


@pytest.mark.parametrize(("upper", "unit"), [(False, False), (True, False), (True, True)])
def test_triangular_solve(upper, unit):
    helper = triangular_solve.define()
    m, n, batch = 18, 37, 2
    systems = [random_system(m, n, upper, unit, 1.5, seed) for seed in range(batch)]
    triangle = Buffer((n, n), "fp32", (1, n + 3), count=batch).put([s.triangle for s in systems])
    x = Buffer((m, n), "fp32", (n + 1, 1), count=batch).put([s.b for s in systems])
    alphas = (1.5 / 3**unit, Buffer((1, 1), "fp32", (1, 1), present=unit).put(3))
    passed = [pointers_to(triangle), int(upper), int(unit), *alphas, pointers_to(x)]
    launch(triangular_solve.recipes(helper, 80)["triton"], (m, n, 1, batch), passed)
    faults = [first_wrong(got, s.x, "fp32") for got, s in zip(x.take(), systems, strict=True)]
    assert faults == [None] * batch
    assert x.is_poison()
