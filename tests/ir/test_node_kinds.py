"""Each interpreter of a program handles every kind of node, and refuses a kind that it lacks."""

from dataclasses import replace

import numpy as np
import pytest
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import CompilationError, make_backend

from aotgemm.check.intervals import around
from aotgemm.check.reference import evaluate
from aotgemm.ir.compose import compose
from aotgemm.ir.nodes import Node, NodeKind
from aotgemm.ir.program import D
from aotgemm.ir.steps import STEPS, Step, StepUse
from aotgemm.kernels import families
from aotgemm.kernels.hopper import rules as hopper_rules
from aotgemm.kernels.hopper.device import epilogue as hopper_epilogue
from aotgemm.kernels.triton_gemm.device.calls import kernel_call

M, N, K = 2, 128, 64
UNKNOWN_KIND = "cube"


def layer_step(name, **options):
    return StepUse(Step(name, action="layer"), options=options)


@pytest.fixture
def programs_with_every_kind():
    """There are two, because an epilogue can have only one `quantize`."""
    primitives = "min(max(log(x), sqrt(x)), tanh(x) - abs(x))"
    formula_steps = ["rms_scale", "device_add_c", "gelu", "row_sum", "row_absmax", "row_lse"]
    steps = [
        StepUse(STEPS["swiglu"]),
        StepUse(STEPS["bias"], optional=True),
        StepUse(Step(primitives, from_spec=True)),
        *(StepUse(STEPS[name]) for name in formula_steps),
        StepUse(STEPS["row_argmax"]),
        layer_step("head_norm", head_dim=32),
        layer_step("rope", rotary_dim=16),
        layer_step("kv_cache"),
        layer_step("quantize"),
    ]
    to_nvfp4 = replace(layer_step("quantize"), dtype="nvfp4")
    programs = [compose(each, "fp16", "fp16", "fp16") for each in (steps, [to_nvfp4])]
    missing = set(NodeKind) - {node.op for program in programs for node in program.nodes}
    assert not missing, "add a step above that has a node of each of these kinds"
    return programs


def program_with_unknown_node(input_count):
    plain = compose([], "fp16", "fp16", "fp16")
    product, store = plain.nodes
    unknown = Node(UNKNOWN_KIND, inputs=(0,) * input_count)
    return replace(plain, nodes=(product, unknown, replace(store, inputs=(1,))))


def run_reference(program):
    inputs = {
        slot: np.ones(operand.extent(M, N, K))
        for slot, operand in enumerate(program.operands)
        if not operand.output
    }
    products = [around(np.ones((M, N))) for _ in program.weights]
    return evaluate(program, products, inputs, K, column_counts=np.ones(N))


def trace_triton_gemm(program):
    """Runs only Triton's front end, which is where the nodes are interpreted."""
    job, _ = families.recipe(families.fallback(program), program, 80).launches[0]
    target = GPUTarget("cuda", 80, 32)
    backend = make_backend(target)
    options = backend.parse_options({"enable_fp_fusion": False})
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    kernel_call(job).source().make_ir(target, options, codegen, backend.get_module_map(), context)


def test_the_reference_handles_every_kind(programs_with_every_kind):
    for program in programs_with_every_kind:
        expected = {slot for slot, operand in enumerate(program.operands) if operand.output}
        if program.microscaled_d:  # its codes are checked along with its scales
            expected.remove(D)
        assert set(run_reference(program)) == expected


def test_the_triton_gemm_handles_every_kind(programs_with_every_kind):
    for program in programs_with_every_kind:
        trace_triton_gemm(program)


def test_the_hopper_kernel_handles_every_kind_that_it_does_not_refuse(programs_with_every_kind):
    _, microscaled = programs_with_every_kind
    assert hopper_rules.refusal(microscaled)
    assert set(NodeKind) - {NodeKind.STORE_MICROSCALED} == hopper_epilogue.HANDLED_KINDS


@pytest.mark.parametrize("input_count", [0, 1, 2, 3])
def test_the_reference_refuses_an_unknown_kind(input_count):
    with pytest.raises(KeyError, match=UNKNOWN_KIND):
        run_reference(program_with_unknown_node(input_count))


@pytest.mark.parametrize("input_count", [0, 1, 2, 3])
def test_an_unknown_kind_is_a_compile_error_in_triton(input_count):
    with pytest.raises(CompilationError) as raised:
        trace_triton_gemm(program_with_unknown_node(input_count))
    error = raised.value
    while error.__cause__:
        error = error.__cause__
    assert error.error_message == "unknown kind of node"
