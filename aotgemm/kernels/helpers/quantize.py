"""The helper that quantizes activations into an op's A.

It computes a scale for each row or for each block of a row, or it divides by one static scale. A
microscaled type has blocks and scales of its own.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import LARGEST, Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.microscaling import MICROSCALINGS, Microscaling
from aotgemm.ir.operand import Operand
from aotgemm.ir.program import Scaling
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import single_launch
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of, read
from aotgemm.kernels.triton_support.microscaling import write_microscaled
from aotgemm.kernels.triton_support.operands import SCALE_BLOCK, addresses
from aotgemm.kernels.triton_support.quantization import scale_of, scale_operand, write_quantized

_X_SLOT = 0
_SCALE_SLOT = 1
_A_SLOT = 2


class _Tile(NamedTuple):
    """A CTA's share of x."""

    m: int
    k: int
    passes: int  # over a row; with one pass, a whole row has to fit in `k`
    aligned: bool = True

    @property
    def warps(self) -> int:
        return 4 if self.aligned else 8

    @property
    def aligned_slots(self) -> tuple[int, ...]:
        return (_X_SLOT, _A_SLOT) if self.aligned else ()

    @property
    def name(self) -> str:
        name = f"triton_{self.m}x{self.k}x{self.k}_s{self.passes}_w{self.warps}"
        return name if self.aligned else f"{name}_fallback"


# The runtime takes the first tile that suits a call. So these go from short rows to long ones, and
# the last takes any operands.
_ROW_TILES = (
    _Tile(m=16, k=256, passes=1),
    _Tile(m=4, k=1024, passes=1),
    _Tile(m=2, k=2048, passes=1),
    _Tile(m=1, k=4096, passes=1),
    _Tile(m=1, k=4096, passes=2),
    _Tile(m=1, k=4096, passes=2, aligned=False),
)
_BLOCK_TILES = (
    _Tile(m=8, k=4 * SCALE_BLOCK.value, passes=2),
    _Tile(m=8, k=4 * SCALE_BLOCK.value, passes=2, aligned=False),
)


def define(source: Dtype, target: Dtype, scaling: Scaling) -> Helper:
    if target in MICROSCALINGS:
        return _define_microscaled(source, MICROSCALINGS[target])
    operands = (
        Operand("x", "activation", source),
        scale_operand("a_scale", scaling),
        Operand("a", "activation", target, output=True),
    )
    return Helper("quantize", operands, parameters=("m", "k", "x", "a", "a_scale"))


def _define_microscaled(source: Dtype, target: Microscaling) -> Helper:
    operands = [
        Operand("x", "activation", source),
        target.scales_operand("a_scale", "k", output=True),
        Operand("a", "activation", target.name, output=True, own_axes=target.code_axes("k")),
    ]
    parameters = ["m", "k", "x", "a", "a_scale"]
    if target.has_global_scale:
        operands.append(Operand("a_global_scale", "device_scalar", "fp32"))
        parameters.append("a_global_scale")
    return Helper("quantize", tuple(operands), tuple(parameters))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    scale_kind = helper.operands[_SCALE_SLOT].kind
    by_rows = scale_kind == "per_row"
    if scale_kind == "microscales":
        kernel = "quantize_microscaled"
    else:
        kernel = "quantize_rows" if by_rows else "quantize_blocks"
    tiles = _ROW_TILES if by_rows else _BLOCK_TILES
    args = all_args(helper, "m", "k")
    by_name = {}
    for tile in tiles:
        job = Job("triton", __name__, kernel, arch, args, details=(helper, tile))
        grid = Grid(m=tile.m, n=0 if by_rows else tile.k, across_k=True)
        needs = Needs(
            aligned=tile.aligned_slots,
            whole=tile.aligned_slots,
            max_k=tile.k if tile.passes == 1 else 0,
        )
        by_name[tile.name] = single_launch(job, grid, needs)
    return by_name


def kernel_call(job: Job) -> KernelCall:
    helper, tile = job.details
    if job.kernel == "quantize_microscaled":
        return call_of(
            quantize_microscaled,
            job,
            warps=tile.warps,
            aligned=tile.aligned_slots,
            TILE=tile,
            TYPE=MICROSCALINGS[helper.operands[_A_SLOT].dtype],
        )
    return call_of(
        quantize_rows if job.kernel == "quantize_rows" else quantize_blocks,
        job,
        warps=tile.warps,
        aligned=tile.aligned_slots,
        TILE=tile,
        LARGEST=float(LARGEST[helper.operands[_A_SLOT].dtype]),
    )


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def quantize_rows(
    operands,
    m,
    k,
    FACTS: tl.constexpr,
    TILE: tl.constexpr,
    LARGEST: tl.constexpr,
    PDL: tl.constexpr,
):
    """Quantizes with a scale for each row.

    A CTA keeps the first TILE.k columns of its rows in registers. It reads the rest twice, and
    finds them in the cache the second time.
    """
    x, a_scale, a = operands
    rows = tl.program_id(0) * TILE.m + tl.arange(0, TILE.m)[:, None]
    cols = tl.arange(0, TILE.k)[None, :]
    follow_predecessor(PDL)
    # An end of 0 compiles the loops away. They cost registers, and so loads in flight.
    loop_end = k if TILE.passes > 1 else 0

    kept = read(x, FACTS.x, rows, cols, m, k)
    magnitudes = tl.abs(kept)
    for start in range(TILE.k, loop_end, TILE.k):
        more = tl.abs(read(x, FACTS.x, rows, start + cols, m, k))
        magnitudes = tl.maximum(magnitudes, more, tl.PropagateNan.ALL)
    scale = scale_of(magnitudes, LARGEST)
    tl.store(a_scale.pointer + rows.to(tl.int64) * a_scale.row_stride, scale, rows < m)

    write_quantized(a, FACTS.a, rows, cols, m, k, kept, scale, STATIC=False)
    for start in range(TILE.k, loop_end, TILE.k):
        values = read(x, FACTS.x, rows, start + cols, m, k)
        write_quantized(a, FACTS.a, rows, start + cols, m, k, values, scale, STATIC=False)


@triton.jit
def quantize_blocks(
    operands,
    m,
    k,
    FACTS: tl.constexpr,
    TILE: tl.constexpr,
    LARGEST: tl.constexpr,
    PDL: tl.constexpr,
):
    """Quantizes with a scale for each block, or with a static one.

    A CTA has TILE.m by TILE.k elements. It holds them as a tensor with one block in each row.
    """
    x, a_scale, a = operands
    BLOCKS_PER_ROW: tl.constexpr = TILE.k // SCALE_BLOCK
    tiles_along_k = tl.maximum(tl.cdiv(k, TILE.k), 1)
    block_in_tile = tl.arange(0, TILE.m * BLOCKS_PER_ROW)[:, None]
    rows = tl.program_id(0) // tiles_along_k * TILE.m + block_in_tile // BLOCKS_PER_ROW
    blocks = tl.program_id(0) % tiles_along_k * BLOCKS_PER_ROW + block_in_tile % BLOCKS_PER_ROW
    cols = blocks * SCALE_BLOCK + tl.arange(0, SCALE_BLOCK)[None, :]
    follow_predecessor(PDL)

    values = read(x, FACTS.x, rows, cols, m, k)
    STATIC: tl.constexpr = FACTS.a_scale.kind == "device_scalar"
    if STATIC:
        scale = tl.load(a_scale.pointer)
    else:
        scale = scale_of(tl.abs(values), LARGEST)
        pointers, _ = addresses(a_scale, FACTS.a_scale, rows, blocks)
        tl.store(pointers, scale, (rows < m) & (blocks * SCALE_BLOCK < k))
    write_quantized(a, FACTS.a, rows, cols, m, k, values, scale, STATIC)


@triton.jit
def quantize_microscaled(
    operands,
    m,
    k,
    FACTS: tl.constexpr,
    TILE: tl.constexpr,
    TYPE: tl.constexpr,
    PDL: tl.constexpr,
):
    """Quantizes TILE.m by TILE.k elements to a microscaled type."""
    tiles_along_k = tl.maximum(tl.cdiv(k, TILE.k), 1)
    rows = tl.program_id(0) // tiles_along_k * TILE.m + tl.arange(0, TILE.m)[:, None]
    first_col = tl.program_id(0) % tiles_along_k * TILE.k
    follow_predecessor(PDL)

    values = read(operands.x, FACTS.x, rows, first_col + tl.arange(0, TILE.k)[None, :], m, k)
    global_scale = tl.load(operands.a_global_scale.pointer) if TYPE.has_global_scale else 1.0
    write_microscaled(
        values, operands.a, FACTS.a, operands.a_scale, global_scale, rows, first_col, m, k, TYPE
    )
