"""The helper that applies an activation function after a plain product, and can gate with it.

An argument picks the function. The formulas are those of the steps with the same names.
"""

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Operand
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
from aotgemm.kernels.triton_support.reductions import maximum_with_nan

_COLS = tl.constexpr(1024)  # a CTA has this many columns of one row

# The values of the argument `function`. The last one, 4, is SiLU.
_GELU = tl.constexpr(0)
_GELU_TANH = tl.constexpr(1)
_RELU = tl.constexpr(2)
_RELU_SQ = tl.constexpr(3)


def define(dtype: Dtype) -> Helper:
    operands = (
        Operand("function", "integer", "int64"),
        Operand("x", "matrix", dtype),
        Operand("up", "matrix", dtype, optional=True),
        Operand("out", "matrix", dtype, output=True),
    )
    parameters = ("m", "n", *(operand.name for operand in operands))
    return Helper("activation", operands, parameters)


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    return {
        "triton": _recipe(helper, arch, aligned=slots_named(helper, ("x", "up", "out"))),
        "triton_fallback": _recipe(helper, arch, aligned=()),
    }


def _recipe(helper: Helper, arch: int, aligned: tuple[int, ...]) -> Recipe:
    args = all_args(helper, "m", "n")
    job = Job("triton", __name__, "activation", arch, args, details=(helper, aligned))
    return single_launch(job, Grid(m=1, n=_COLS.value), Needs(aligned=aligned, whole=aligned))


def kernel_call(job: Job) -> KernelCall:
    _, aligned = job.details
    return call_of(activation, job, warps=4 if aligned else 8, aligned=aligned)


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _activated(x, function):
    if function == _GELU:
        y = x * (0.5 * tl.erf(0.7071067811865476 * x) + 0.5)
    elif function == _GELU_TANH:
        # (1 + tanh(z)) / 2 is the sigmoid of 2z. The constants include that 2, and log2(e).
        y = x / (1 + tl.exp2(x * (-0.10294323958002349 * (x * x) - 2.302208198144325)))
    elif function == _RELU:
        y = maximum_with_nan(x, 0.0)
    elif function == _RELU_SQ:
        y = maximum_with_nan(x, 0.0)
        y *= y
    else:
        y = x / (1 + tl.exp(-x))
    return y


@triton.jit
def activation(operands, m, n, FACTS: tl.constexpr, PDL: tl.constexpr):
    row = tl.program_id(0) // tl.cdiv(n, _COLS)
    tile_col = tl.program_id(0) % tl.cdiv(n, _COLS)
    cols = tile_col * _COLS + tl.arange(0, _COLS)
    follow_predecessor(PDL)

    x = read(operands.x, FACTS.x, row, cols, m, n)
    up = read(operands.up, FACTS.up, row, cols, m, n)
    y = _activated(x, operands.function.value) * tl.where(present(operands.up), up, 1.0)
    pointers, inside = elements_of(operands.out, FACTS.out, row, cols, m, n)
    tl.store(pointers, y, inside)
