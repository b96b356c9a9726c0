"""The helper that does what `combine` does, with top_k as an argument of each call.

Like that helper, it sums in fp32, and in the order of the experts' ranks.
"""

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Operand
from aotgemm.kernels.helpers.combine import COLS, finish_token
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import single_launch
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of, read, slots_named
from aotgemm.kernels.triton_support.operands import present

_PLACES_SLOT = 2
_RANKS_AT_ONCE = tl.constexpr(8)  # the loads of this many experts' rows are in flight together


def define(dtype: Dtype) -> Helper:
    # y has m * top_k rows, and each list as many entries. See formats/run_time_extents.py.
    operands = (
        Operand("top_k", "integer", "int64"),
        # The rows of y are read through an index, so y can never be the same memory as the output.
        Operand("y", "matrix", dtype, index=_PLACES_SLOT),
        Operand("places", "list", "int32"),
        Operand("weights", "list", "fp32", optional=True),
        Operand("shared", "matrix", dtype, optional=True),
        Operand("shared_gate", "per_row", dtype, optional=True),
        Operand("residual", "matrix", dtype, optional=True),
        Operand("out", "matrix", dtype, output=True),
    )
    parameters = ("m", "n", *(operand.name for operand in operands))
    return Helper("dynamic_combine", operands, parameters)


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
    _, aligned = job.details
    call = call_of(combine, job, warps=2 if aligned else 8, aligned=aligned)
    call.most_registers = 128  # left to itself, ptxas saves registers by delaying some loads
    return call


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _read_term(operands, token, rank, top_k, cols, m, n, FACTS: tl.constexpr):
    """Returns the weight of one of the token's experts, and some columns of its result.

    Both are 0 if the token has no such rank, or if its place lies outside the rows of y.
    """
    choice = token * top_k + rank
    row = tl.load(operands.places.pointer + choice, rank < top_k, -1)
    weights = operands.weights
    weight = tl.load(weights.pointer + choice, (rank < top_k) & present(weights), 1.0)
    is_row = (row >= 0) & (row < m * top_k)
    y = read(operands.y, FACTS.y, row, cols, tl.where(is_row, m * top_k, row), n)
    return tl.where(is_row, weight, 0.0), y


@triton.jit
def combine(operands, m, n, FACTS: tl.constexpr, PDL: tl.constexpr):
    token = tl.program_id(0) // tl.cdiv(n, COLS)
    tile_col = tl.program_id(0) % tl.cdiv(n, COLS)
    cols = tile_col * COLS + tl.arange(0, COLS)
    top_k = operands.top_k.value.to(tl.int32)
    total = tl.zeros((COLS,), tl.float32)
    follow_predecessor(PDL)

    for first_rank in range(0, top_k, _RANKS_AT_ONCE):
        terms = ()
        for step in tl.static_range(_RANKS_AT_ONCE):
            term = _read_term(operands, token, first_rank + step, top_k, cols, m, n, FACTS)
            terms += (term,)  # type: ignore[assignment]
        for step in tl.static_range(_RANKS_AT_ONCE):
            weight, y = terms[step]  # type: ignore[var-annotated]
            total = tl.fma(weight, y, total)

    finish_token(operands, total, token, cols, m, n, FACTS)
