"""Checks a whole layer's steps and helpers, against an independent reference and with `verify`."""

from collections import Counter

import layer_steps
import numpy as np
import pytest
from layer_steps import BLOCK_SIZE, BLOCKS, KV_HEADS

from aotgemm.binding.calls import ANY_WORKSPACE, Call, Strided, run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.check import verify
from aotgemm.check.bounds import NUMPY_TYPES, rounded
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.helpers.call import on_gpu as call_on_gpu
from aotgemm.check.matrix import Matrix
from aotgemm.check.placement import place
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import FIRST_FIELD, W

pytestmark = pytest.mark.gpu

OPS = [(*group["epilogues"], group["dtypes"][0]["name"]) for group in layer_steps.groups()]
ROW_ARGMAX = FIRST_FIELD  # its slot in the op `greedy`


def packed(op, weights):
    """Packs weights that are multiples of 1/8 as int4."""
    experts, n, k = weights.shape
    codes = Matrix((experts * n, k), "int8").fill(weights.reshape(-1, k) * 8 + 8)
    scales = Matrix((experts * n, 1), "fp32").fill(np.array([[1 / 8]]))
    target = Matrix(op.program.operands[W].extent(1, n, k), "int8", count=experts)
    part = Checkpoint("plain", n, k, codes.address, scales.address, group_size=-1)
    shape = Shape(1, n, k, experts)
    assert run_pack(op.packer(), gpu().stream, [part], ["fp32"], shape, target.address) == 0
    gpu().synchronise()
    return target


def on_gpu(op, operand, shape, values):
    """Returns the operand as a matrix on the GPU. It also rounds the operand's entry in `values` to
    its type, so that the reference sees what the kernel does."""
    if operand.kind == "cache":
        return Matrix((BLOCKS * BLOCK_SIZE, KV_HEADS * op.program.heads.dim), operand.dtype)
    if operand.output:
        return place(operand.extent(*shape), operand.dtype, "padded")
    if operand.passed_as == "address":
        return Matrix((1, len(values[operand.name])), operand.dtype).write_list(
            values[operand.name]
        )
    if operand.packing:
        return packed(op, values[operand.name])
    array = rounded(values[operand.name], operand.dtype)
    values[operand.name] = array
    shape_of_one = array.shape[-2:]
    matrix = place(
        shape_of_one, operand.dtype, "padded", count=len(array) if array.ndim == 3 else 1
    )
    for index, entry in enumerate(array.reshape(-1, *shape_of_one)):
        matrix.view(index).fill(entry)
    return matrix


@pytest.mark.parametrize(("name", "dtype"), OPS)
@pytest.mark.parametrize(("m", "k"), [(1, 144), (150, 528)])
def test_against_the_independent_reference(ops, name, dtype, m, k):
    op = ops("layer_steps")[f"layer_steps_{name}_{dtype}"]
    shape, values = layer_steps.inputs(name, op.program, m, k, np.random.default_rng(m))
    call = Call(op, Shape(*shape))
    matrices = {}
    for slot, operand in enumerate(op.program.operands):
        if operand.passed_as in ("float", "integer"):
            call.set(slot, np.asarray(values[operand.name]).item())
            continue
        matrix = matrices[operand] = on_gpu(op, operand, shape, values)
        row = matrix.shape[1]
        in_cache = Strided(matrix.address, row, row // KV_HEADS, row * BLOCK_SIZE)
        call.set(slot, in_cache if operand.kind == "cache" else matrix.strided)
    for algo in op.algos:
        call.set_workspace(0, ANY_WORKSPACE)
        need = call.query(gpu().stream, algo.id)[1].workspace_bytes
        workspace = Matrix((1, need), "int8")
        call.set_workspace(workspace.address, workspace.span)
        op.library.raise_on_error(call.run(gpu().stream, algo.id))
        results, written = {}, {}
        for operand, matrix in matrices.items():
            if operand.output:
                taken, rest_is_poison = matrix.take(matrix.offsets(np.arange(matrix.shape[0])))
                assert rest_is_poison, (algo.name, operand.name)
                results[operand.name] = taken.astype(np.float64)
                written[operand.name] = taken.view(f"i{matrix.size}") != -1
        print(algo.name)
        layer_steps.assert_close(name, values, op.program, results, written)


@pytest.mark.parametrize(("name", "dtype"), OPS)
def test_every_algo_on_awkward_cases(ops, name, dtype):
    op = ops("layer_steps")[f"layer_steps_{name}_{dtype}"]
    checked = Counter()
    assert list(verify.faults(verify.awkward_cases(op), checked)) == []
    assert list(verify.invariance_faults(op)) == []
    assert len(checked) == len(op.algos) + 1
    assert min(checked.values()) >= 5


def test_the_argmax_of_a_vocabulary_with_ties_far_apart(ops):
    op = ops("layer_steps")["layer_steps_greedy_bf16"]
    n = 131072
    case = Case(op, (3, n, 16), given={"a": [[1] * 16, [-1] * 16, [0] * 16], "d": None})
    w = np.zeros((n, 16))
    w[[70001, 70002, 130000]] = 1
    w[n - 1] = -1
    case.matrices[W].fill(w)
    for algo in op.algos:
        case.prepare(algo.id)
        case.launch(algo.id)
        assert case.matrices[ROW_ARGMAX].read().ravel().tolist() == [70001, n - 1, 0], algo.name
        case.matrices[ROW_ARGMAX].poison()


def helper_named(ops, name):
    return ops("layer_steps")["layer_steps_greedy_bf16"].library.helpers[f"layer_steps_{name}"]


@pytest.mark.parametrize("name", layer_steps.HELPERS | layer_steps.CONVERT_HELPERS)
def test_a_helper(ops, name):
    helper = helper_named(ops, name)
    assert list(verify.HELPER_CHECKS[helper.kind](helper)) == []


@pytest.mark.parametrize("target", layer_steps.FLOATS)
@pytest.mark.parametrize("source", ["fp16", "bf16"])
def test_convert_casts_every_16_bit_value(ops, source, target):
    every_value = np.arange(2**16, dtype=np.uint16).view(NUMPY_TYPES[source]).reshape(16, 4096)
    with np.errstate(invalid="ignore", over="ignore"):
        x = every_value.astype(np.float32)
        expected = x.astype(NUMPY_TYPES[target]).astype(np.float64)
    convert = call_on_gpu(helper_named(ops, f"{source}_to_{target}"))
    got = convert(Shape(m=16, n=4096, k=4096), "packed", {"x": x, "order": None})["out"]
    assert np.array_equal(got, expected, equal_nan=True)
