"""Row reductions in Triton, and the second launch that finishes one for every family."""

import triton
import triton.language as tl

from aotgemm.formats.launch import Arg
from aotgemm.ir.program import OFFSETS
from aotgemm.kernels.common.operands import read_offset
from aotgemm.kernels.common.ordering import follow_predecessor
from aotgemm.kernels.common.triton_compiler import KernelCall
from aotgemm.kernels.job import Compiled, Job


@triton.jit
def maximum_with_nan(x, y):
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def reduce_rows(KIND: tl.constexpr, values):
    if KIND == "reduce_sum":
        return tl.sum(values, 1)
    elif KIND == "reduce_max":
        return tl.reduce(values, 1, maximum_with_nan)
    else:
        largest = tl.max(values, 1)
        shift = tl.where(tl.abs(largest) < float("inf"), largest, 0.0)  # inf - inf is NaN
        return shift + tl.log(tl.sum(tl.exp(values - shift[:, None]), 1))


@triton.jit
def finish_rows(
    out,
    out_stride,
    workspace,
    pieces,
    m,
    batching,  # strided: (out's batch stride,); grouped: (offsets, groups)
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    PIECES: tl.constexpr,
    PDL: tl.constexpr,
):
    """From each row's pieces to its value."""
    index = tl.program_id(0)
    if len(batching) == 1:
        batch, index = (index // tl.cdiv(m, ROWS)).to(tl.int64), index % tl.cdiv(m, ROWS)
        out, workspace = out + batch * batching[0], workspace + batch * m * pieces
    rows = index.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    NEUTRAL: tl.constexpr = 0.0 if KIND == "reduce_sum" else float("-inf")
    total, exists = tl.full((ROWS,), NEUTRAL, tl.float32), rows < m
    follow_predecessor(PDL)
    if len(batching) == 2:
        offsets, groups = batching
        exists = rows >= read_offset(offsets, 0, groups, m)
        exists &= rows < read_offset(offsets, groups, groups, m)
    for first in range(0, pieces, PIECES):
        piece = first + tl.arange(0, PIECES)
        inside = exists[:, None] & (piece < pieces)[None, :]
        values = tl.load(workspace + rows[:, None] * pieces + piece[None, :], inside, NEUTRAL)
        total = reduce_rows(KIND, tl.join(total, reduce_rows(KIND, values)))
    tl.store(out + rows * out_stride, total, exists)


def kernel_call(job: Job) -> KernelCall:
    args = [arg for arg in job.args if arg.kind != "null"]
    names = ("out", "out_stride", "workspace", "pieces", "m")
    arguments = dict(zip(names, args, strict=False), batching=tuple(args[len(names) :]))
    constants = dict(zip(("KIND", "ROWS", "PIECES"), job.details, strict=True))
    call = KernelCall(finish_rows, job.arch, arguments, constants, warps=1)
    call.elements = {args[0]: "fp32", args[2]: "fp32"}
    if Arg("batch") in args:
        call.elements[Arg("pointer", OFFSETS)] = "int32"
    return call


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()
