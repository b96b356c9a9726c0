"""The helper that converts activations to the type of an op's A, and can reorder their columns.

x is m by k, and the result is m by n. Column j of the result is column `order[j]` of x, or column j
if there is no order. A column that x does not have reads as zeros.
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
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of, elements_of, slots_named
from aotgemm.kernels.triton_support.operands import addresses, as_multiple_of, present


class _Tile(NamedTuple):
    """A CTA's share of the result, and the calls that it is for."""

    rows: int
    cols: int
    warps: int
    max_m: int = 0  # 0 means that there is no limit
    max_k: int = 0
    aligned: bool = True

    @property
    def name(self) -> str:
        name = f"triton_{self.rows}x{self.cols}_w{self.warps}"
        return name if self.aligned else f"{name}_fallback"

    def aligned_slots(self, helper: Helper) -> tuple[int, ...]:
        return slots_named(helper, ("x", "order", "out")) if self.aligned else ()


# The runtime takes the first tile that suits a call.
_TILES = (
    # A few rows are done soonest if they are spread over many SMs.
    _Tile(rows=1, cols=512, warps=2, max_m=64),
    # Short rows share a CTA, so that it has enough loads in flight.
    _Tile(rows=4, cols=1024, warps=8, max_k=1024),
    # An order scatters a CTA's loads over a whole row of x. The more of that row the CTA has, the
    # more of those loads hit in L1.
    _Tile(rows=1, cols=4096, warps=8),
    _Tile(rows=1, cols=1024, warps=4, aligned=False),
)


def define(source: Dtype, target: Dtype) -> Helper:
    # The runtime lets an output be the same matrix as an input only if the two have the same axes.
    # x is M by K and out is M by N, so such a call is refused. It has to be, because one CTA would
    # overwrite the columns that another has yet to read.
    operands = (
        Operand("x", "activation", source),
        Operand("order", "list", "int32", optional=True, own_axes=(Axis(), Axis("n"))),
        Operand("out", "matrix", target, output=True),
    )
    return Helper("convert", operands, parameters=("m", "n", "k", "x", "order", "out"))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    args = all_args(helper, "m", "n", "k")
    by_name = {}
    for tile in _TILES:
        job = Job("triton", __name__, "convert", arch, args, details=(helper, tile))
        aligned = tile.aligned_slots(helper)
        needs = Needs(aligned=aligned, whole=aligned, max_m=tile.max_m, max_k=tile.max_k)
        by_name[tile.name] = single_launch(job, Grid(m=tile.rows, n=tile.cols), needs)
    return by_name


def kernel_call(job: Job) -> KernelCall:
    helper, tile = job.details
    return call_of(
        convert,
        job,
        warps=tile.warps,
        aligned=tile.aligned_slots(helper),
        ROWS=tile.rows,
        COLS=tile.cols,
    )


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _write_result(operands, rows, cols, m, n, values, FACTS: tl.constexpr):
    """The store rounds the values to the result's type, to nearest even."""
    pointers, inside = elements_of(operands.out, FACTS.out, rows, cols, m, n)
    tl.store(pointers, values, inside)


@triton.jit
def _convert_with_order(operands, rows, cols, m, n, k, FACTS: tl.constexpr):
    in_list = cols < as_multiple_of(n, FACTS.order.vector)
    source_cols = tl.load(operands.order.pointer + cols, in_list, -1)
    # The host cannot check the order, so this mask is all that keeps the loads inside x.
    inside = (rows < m) & (source_cols >= 0) & (source_cols < k)
    pointers, _ = addresses(operands.x, FACTS.x, rows, source_cols)
    _write_result(operands, rows, cols, m, n, tl.load(pointers, inside, 0.0), FACTS)


@triton.jit
def _convert_without_order(operands, rows, cols, m, n, k, FACTS: tl.constexpr):
    pointers, inside = elements_of(operands.x, FACTS.x, rows, cols, m, k)
    _write_result(operands, rows, cols, m, n, tl.load(pointers, inside, 0.0), FACTS)


@triton.jit
def convert(
    operands,
    m,
    n,
    k,
    FACTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    PDL: tl.constexpr,
):
    """A CTA writes ROWS by COLS elements of the result.

    It holds them in a tensor with one axis. With two axes, Triton would lay out the scattered loads
    by columns, and then move the values through shared memory for the stores.
    """
    tiles_along_n = tl.cdiv(n, COLS)
    elements = tl.arange(0, ROWS * COLS)
    rows = tl.program_id(0) // tiles_along_n * ROWS + elements // COLS
    cols = tl.program_id(0) % tiles_along_n * COLS + elements % COLS
    # Even the order is read only after this wait, as the previous kernel may be what writes it.
    follow_predecessor(PDL)

    # Each branch has its own load, because only that without an order can read 16 bytes at once.
    if present(operands.order):
        _convert_with_order(operands, rows, cols, m, n, k, FACTS)
    else:
        _convert_without_order(operands, rows, cols, m, n, k, FACTS)
