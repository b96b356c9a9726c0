"""The helper for LayerNorm. It can first add a residual to x.

The *hidden state* is x plus the residual. The variance is the mean square of the distances from the
mean. That takes a pass of its own, but stays accurate when the mean is far from 0.
"""

from typing import NamedTuple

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


class _Tile(NamedTuple):
    cols: int  # how many columns of its row a CTA keeps in registers
    warps: int
    max_k: int = 0  # the longest row that it is chosen for, or 0 for any
    aligned: bool = True

    def aligned_slots(self, helper: Helper) -> tuple[int, ...]:
        if not self.aligned:
            return ()
        return slots_named(helper, ("x", "residual", "weight", "bias", "hidden", "y"))


# The runtime takes the first tile that suits a call.
_TILES = {
    "triton_1x1024": _Tile(cols=1024, warps=4, max_k=1024),
    "triton_1x4096": _Tile(cols=4096, warps=16),
    "triton_1x1024_fallback": _Tile(cols=1024, warps=16, aligned=False),
}


def define(dtype: Dtype) -> Helper:
    one_row = Axis(), Axis("k")
    operands = (
        Operand("x", "activation", dtype),
        Operand("residual", "activation", dtype, optional=True),
        Operand("weight", "per_col", dtype, own_axes=one_row),
        Operand("bias", "per_col", dtype, optional=True, own_axes=one_row),
        Operand("eps", "scalar", "fp32"),
        Operand("hidden", "activation", dtype, output=True, optional=True),
        Operand("y", "activation", dtype, output=True),
    )
    parameters = ("m", "k", *(operand.name for operand in operands))
    return Helper("layer_norm", operands, parameters)


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    args = all_args(helper, "m", "k")
    by_name = {}
    for name, tile in _TILES.items():
        job = Job("triton", __name__, "layer_norm", arch, args, details=(helper, tile))
        aligned = tile.aligned_slots(helper)
        needs = Needs(aligned=aligned, whole=aligned, max_k=tile.max_k)
        by_name[name] = single_launch(job, Grid(m=1, n=0, across_k=True), needs)
    return by_name


def kernel_call(job: Job) -> KernelCall:
    helper, tile = job.details
    return call_of(
        layer_norm,
        job,
        warps=tile.warps,
        aligned=tile.aligned_slots(helper),
        COLS=tile.cols,
        LOOPS=tile.max_k != tile.cols,
    )


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _read_hidden(operands, row, cols, k, FACTS: tl.constexpr):
    """Returns the hidden state, rounded as it is stored."""
    total = read(operands.x, FACTS.x, row, cols, row + 1, k)
    total += read(operands.residual, FACTS.residual, row, cols, row + 1, k)
    return total.to(operands.x.pointer.dtype.element_ty).to(tl.float32)


@triton.jit
def _squared_distances(hidden, mean, cols, k):
    distances = tl.where(cols < k, hidden - mean, 0.0)
    return distances * distances


@triton.jit
def _write_outputs(operands, row, cols, k, hidden, mean, inverse_deviation, FACTS: tl.constexpr):
    first_row = 0 * row  # as a tensor
    weight = read(operands.weight, FACTS.weight, first_row, cols, 1, k)
    bias = read(operands.bias, FACTS.bias, first_row, cols, 1, k)
    y = tl.fma((hidden - mean) * inverse_deviation, weight, bias)
    # An output may be the same memory as an input, which other threads may still be reading.
    tl.debug_barrier()
    pointers, inside = elements_of(operands.hidden, FACTS.hidden, row, cols, row + 1, k)
    tl.store(pointers, hidden, inside)
    pointers, inside = elements_of(operands.y, FACTS.y, row, cols, row + 1, k)
    tl.store(pointers, y, inside)


@triton.jit
def layer_norm(
    operands, m, k, FACTS: tl.constexpr, COLS: tl.constexpr, LOOPS: tl.constexpr, PDL: tl.constexpr
):
    """A CTA has one row of x. It keeps the first COLS elements in registers. It reads the rest
    three times, and finds them in the cache after the first."""
    row = tl.program_id(0)
    loop_end = k if LOOPS else 0
    cols = tl.arange(0, COLS)
    count = tl.maximum(k, 1).to(tl.float32)
    follow_predecessor(PDL)

    kept = _read_hidden(operands, row, cols, k, FACTS)
    sums = kept
    for start in range(COLS, loop_end, COLS):
        sums += _read_hidden(operands, row, start + cols, k, FACTS)
    mean = tl.div_rn(tl.sum(sums), count)

    squares = _squared_distances(kept, mean, cols, k)
    for start in range(COLS, loop_end, COLS):
        hidden = _read_hidden(operands, row, start + cols, k, FACTS)
        squares += _squared_distances(hidden, mean, start + cols, k)
    inverse_deviation = tl.rsqrt(tl.sum(squares) / count + operands.eps.value)

    _write_outputs(operands, row, cols, k, kept, mean, inverse_deviation, FACTS)
    for start in range(COLS, loop_end, COLS):
        hidden = _read_hidden(operands, row, start + cols, k, FACTS)
        _write_outputs(operands, row, start + cols, k, hidden, mean, inverse_deviation, FACTS)
