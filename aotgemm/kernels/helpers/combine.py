"""The helper that adds up the results of each token's experts, each times its weight.

It sums in fp32, and in the order of the experts' ranks.
"""

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Axis, Operand
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import single_launch
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.helper_calls import (
    all_args,
    call_of,
    elements_of,
    read,
    slots_named,
)
from aotgemm.kernels.triton_support.operands import present

_PLACES_SLOT = 1
COLS = tl.constexpr(512)  # a CTA has this many columns of one token


def define(dtype: Dtype, top_k: int) -> Helper:
    choices = Axis("m", times=top_k)
    operands = (
        # The rows of y are read through an index, so y can never be the same memory as the output.
        Operand("y", "matrix", dtype, own_axes=(choices, Axis("n")), index=_PLACES_SLOT),
        Operand("places", "list", "int32", own_axes=(Axis(), choices)),
        Operand("weights", "list", "fp32", optional=True, own_axes=(Axis(), choices)),
        Operand("shared", "matrix", dtype, optional=True),
        Operand("shared_gate", "per_row", dtype, optional=True),
        Operand("residual", "matrix", dtype, optional=True),
        Operand("out", "matrix", dtype, output=True),
    )
    parameters = ("m", "n", *(operand.name for operand in operands))
    return Helper("combine", operands, parameters, settings=(("top_k", top_k),))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    matrices = slots_named(helper, ("y", "shared", "residual", "out"))
    return {
        "triton": _recipe(helper, arch, aligned=matrices),
        "triton_fallback": _recipe(helper, arch, aligned=()),
    }


def _recipe(helper: Helper, arch: int, aligned: tuple[int, ...]) -> Recipe:
    args = all_args(helper, "m", "n")
    job = Job("triton", __name__, "combine", arch, args, details=(helper, aligned))
    return single_launch(job, Grid(m=1, n=COLS.value), Needs(aligned=aligned, whole=aligned))


def kernel_call(job: Job) -> KernelCall:
    helper, aligned = job.details
    return call_of(combine, job, warps=2, aligned=aligned, TOP_K=dict(helper.settings)["top_k"])


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def combine(operands, m, n, FACTS: tl.constexpr, TOP_K: tl.constexpr, PDL: tl.constexpr):
    token = tl.program_id(0) // tl.cdiv(n, COLS)
    tile_col = tl.program_id(0) % tl.cdiv(n, COLS)
    cols = tile_col * COLS + tl.arange(0, COLS)
    total = tl.zeros((COLS,), tl.float32)
    follow_predecessor(PDL)

    weights = operands.weights
    for rank in tl.static_range(TOP_K):
        row = tl.load(operands.places.pointer + token * TOP_K + rank)
        # An expert on another GPU has a negative row, for which `row < end` is then false.
        end = tl.where(row < 0, row, m * TOP_K)
        weight = tl.load(weights.pointer + token * TOP_K + rank, present(weights), 1.0)
        y = read(operands.y, FACTS.y, row, cols, end, n)
        total = tl.where(row < end, tl.fma(weight, y, total), total)

    finish_token(operands, total, token, cols, m, n, FACTS)


@triton.jit
def finish_token(operands, total, token, cols, m, n, FACTS: tl.constexpr):
    """Adds the shared expert and the residual to the routed experts' total, and stores the sum."""
    # The shared expert's weight is the sigmoid of its gate. A null matrix reads as zeros.
    gate = operands.shared_gate
    gate_pointer = gate.pointer + token.to(tl.int64) * gate.row_stride
    logit = tl.load(gate_pointer, present(gate), 0.0).to(tl.float32)
    shared_weight = tl.where(present(gate), 1 / (1 + tl.exp(-logit)), 1.0)
    total = tl.fma(shared_weight, read(operands.shared, FACTS.shared, token, cols, m, n), total)
    total += read(operands.residual, FACTS.residual, token, cols, m, n)

    pointers, inside = elements_of(operands.out, FACTS.out, token, cols, m, n)
    tl.store(pointers, total, inside)
