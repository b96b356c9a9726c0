"""The helper for RMSNorm. It can first add a residual to x, and can quantize its result.

The *hidden state* is x plus the residual. In the kernel, LARGEST is the largest value of y's
quantized type, or 0 if y is not quantized.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import LARGEST, Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Axis, Operand
from aotgemm.ir.program import Scaling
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
from aotgemm.kernels.triton_support.operands import SCALE_BLOCK, addresses
from aotgemm.kernels.triton_support.quantization import scale_of, scale_operand, write_quantized
from aotgemm.kernels.triton_support.reductions import maximum_with_nan


class _Tile(NamedTuple):
    cols: int  # how many columns of its row a CTA keeps in registers
    loops: bool  # whether a row may be longer than that
    aligned: bool = True

    @property
    def name(self) -> str:
        passes = 2 if self.loops else 1
        name = f"triton_1x{self.cols}_s{passes}"
        return name if self.aligned else f"{name}_fallback"

    def aligned_slots(self, helper: Helper) -> tuple[int, ...]:
        if not self.aligned:
            return ()
        return slots_named(helper, ("x", "residual", "weight", "hidden", "y"))


# The runtime takes the first tile that suits a call.
_TILES = (
    _Tile(cols=1024, loops=False),
    _Tile(cols=4096, loops=False),
    _Tile(cols=4096, loops=True),
    _Tile(cols=1024, loops=True, aligned=False),
)


def define(dtype: Dtype, to: Dtype | None, scaling: Scaling, plus_one: bool) -> Helper:
    quantizes = scaling != "none"
    y_type: Dtype = to or ("e4m3" if quantizes else dtype)
    operands = [
        Operand("x", "activation", dtype),
        Operand("residual", "activation", dtype, optional=True),
        Operand("weight", "per_col", dtype, own_axes=(Axis(), Axis("k"))),
        Operand("eps", "scalar", "fp32"),
        Operand("hidden", "activation", dtype, output=True, optional=True),
        Operand("y", "activation", y_type, output=True),
    ]
    if quantizes:
        operands.append(scale_operand("y_scale", scaling))
    parameters = ("m", "k", *(operand.name for operand in operands))
    return Helper("rms_norm", tuple(operands), parameters, settings=(("plus_one", int(plus_one)),))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    args = all_args(helper, "m", "k")
    by_name = {}
    for tile in _TILES:
        job = Job("triton", __name__, "rms_norm", arch, args, details=(helper, tile))
        aligned = tile.aligned_slots(helper)
        needs = Needs(aligned=aligned, whole=aligned, max_k=0 if tile.loops else tile.cols)
        by_name[tile.name] = single_launch(job, Grid(m=1, n=0, across_k=True), needs)
    return by_name


def kernel_call(job: Job) -> KernelCall:
    helper, tile = job.details
    y = next(operand for operand in helper.operands if operand.name == "y")
    return call_of(
        rms_norm,
        job,
        warps=8 if tile.cols > 1024 else 4,
        aligned=tile.aligned_slots(helper),
        COLS=tile.cols,
        LOOPS=tile.loops,
        WEIGHT_OFFSET=float(dict(helper.settings)["plus_one"]),
        LARGEST=float(LARGEST.get(y.dtype, 0)),
    )


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _read_hidden(operands, row, cols, k, FACTS: tl.constexpr, WEIGHT_OFFSET: tl.constexpr):
    """Returns the hidden state, rounded as it is stored, and also that times the weight."""
    total = read(operands.x, FACTS.x, row, cols, row + 1, k)
    total += read(operands.residual, FACTS.residual, row, cols, row + 1, k)
    hidden = total.to(operands.x.pointer.dtype.element_ty).to(tl.float32)
    weight = read(operands.weight, FACTS.weight, 0 * row, cols, 1, k)  # row 0, as a tensor
    return hidden, hidden * (weight + WEIGHT_OFFSET)


@triton.jit
def _write_outputs(
    operands, row, cols, k, hidden, y, scale, FACTS: tl.constexpr, LARGEST: tl.constexpr
):
    """With block scales, this computes and writes those too, and ignores `scale`."""
    # An output may be the same memory as an input, which other threads may still be reading.
    tl.debug_barrier()
    pointers, inside = elements_of(operands.hidden, FACTS.hidden, row, cols, row + 1, k)
    tl.store(pointers, hidden, inside)
    if LARGEST > 0:
        if FACTS.y_scale.kind == "a_blocks":
            scale = scale_of(tl.abs(y), LARGEST)
            blocks = tl.min(cols, 1)[:, None] // SCALE_BLOCK
            scale_pointers, _ = addresses(operands.y_scale, FACTS.y_scale, row, blocks)
            tl.store(scale_pointers, scale, blocks * SCALE_BLOCK < k)
        STATIC: tl.constexpr = FACTS.y_scale.kind == "device_scalar"
        write_quantized(operands.y, FACTS.y, row, cols, row + 1, k, y, scale, STATIC)
    else:
        pointers, inside = elements_of(operands.y, FACTS.y, row, cols, row + 1, k)
        tl.store(pointers, y, inside)


@triton.jit
def _row_scale(operands, row, magnitudes, FACTS: tl.constexpr, LARGEST: tl.constexpr):
    """Returns what all of a quantized row is divided by. If it computes that, it also stores it.

    The result is 1 if y is not quantized, or has block scales.
    """
    scale = 1.0
    if LARGEST > 0:
        y_scale = operands.y_scale
        if FACTS.y_scale.kind == "device_scalar":
            scale = tl.load(y_scale.pointer)
        elif FACTS.y_scale.kind == "per_row":
            # The sum only turns a tensor with one element into a scalar.
            scale = tl.sum(scale_of(magnitudes.reshape(1, magnitudes.numel), LARGEST))
            tl.store(y_scale.pointer + row.to(tl.int64) * y_scale.row_stride, scale)
    return scale


@triton.jit
def rms_norm(
    operands,
    m,
    k,
    FACTS: tl.constexpr,
    COLS: tl.constexpr,
    LOOPS: tl.constexpr,
    WEIGHT_OFFSET: tl.constexpr,
    LARGEST: tl.constexpr,
    PDL: tl.constexpr,
):
    """A CTA has one row of x, which it holds as a tensor with SCALE_BLOCK columns.

    It keeps the first COLS elements in registers. It reads the rest twice, and finds them in the
    cache the second time.
    """
    row = tl.program_id(0)
    loop_end = k if LOOPS else 0
    cols = tl.arange(0, COLS // SCALE_BLOCK)[:, None] * SCALE_BLOCK + tl.arange(0, SCALE_BLOCK)
    follow_predecessor(PDL)

    kept, kept_weighted = _read_hidden(operands, row, cols, k, FACTS, WEIGHT_OFFSET)
    squares = kept * kept
    magnitudes = tl.abs(kept_weighted)
    for start in range(COLS, loop_end, COLS):
        hidden, weighted = _read_hidden(operands, row, start + cols, k, FACTS, WEIGHT_OFFSET)
        squares += hidden * hidden
        magnitudes = maximum_with_nan(magnitudes, tl.abs(weighted))
    inverse_rms = tl.rsqrt(tl.sum(squares) / tl.maximum(k, 1) + operands.eps.value)
    scale = _row_scale(operands, row, magnitudes * inverse_rms, FACTS, LARGEST)

    _write_outputs(operands, row, cols, k, kept, kept_weighted * inverse_rms, scale, FACTS, LARGEST)
    for start in range(COLS, loop_end, COLS):
        hidden, weighted = _read_hidden(operands, row, start + cols, k, FACTS, WEIGHT_OFFSET)
        _write_outputs(
            operands, row, start + cols, k, hidden, weighted * inverse_rms, scale, FACTS, LARGEST
        )
