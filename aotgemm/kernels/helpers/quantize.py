"""NAME_quantize_DTYPE: from activations to an op's A, with a scale for each row or block."""

from typing import NamedTuple

import triton
import triton.language as tl

from aotgemm.formats.launch import Arg, Grid, Needs
from aotgemm.ir.dtypes import LARGEST, Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Operand
from aotgemm.ir.program import Scaling
from aotgemm.kernels.common.elements import narrow, widen
from aotgemm.kernels.common.launches import SCRATCH, args_of, launch_of
from aotgemm.kernels.common.operands import SCALE_BLOCK, OperandFacts, addresses, whole
from aotgemm.kernels.common.ordering import follow_predecessor
from aotgemm.kernels.common.reductions import reduce_rows
from aotgemm.kernels.common.triton_compiler import KernelCall
from aotgemm.kernels.job import Compiled, Job, Recipe

_X, _SCALES, _A = range(3)


class _Tile(NamedTuple):
    m: int
    k: int
    passes: int  # over a row; with one, a row has to fit in `k`
    aligned: bool = True

    @property
    def warps(self) -> int:
        return 4 if self.aligned else 8

    @property
    def name(self) -> str:
        name = f"triton_{self.m}x{self.k}x{self.k}_s{self.passes}_w{self.warps}"
        return name if self.aligned else f"{name}_fallback"


def define(source: Dtype, target: Dtype, scaling: Scaling) -> Helper:
    operands = (
        Operand("x", "activation", source),
        Operand("a_scale", "per_row" if scaling == "row" else "a_blocks", "fp32", output=True),
        Operand("a", "activation", target, output=True),
    )
    return Helper("quantize", operands, ("m", "k", "x", "a", "a_scale"))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    """For aligned operands, from short rows to long ones; and for any."""
    by_rows = helper.operands[_SCALES].kind == "per_row"
    if by_rows:
        tiles = [*(_Tile(4096 // k, k, 1) for k in (256, 1024, 2048, 4096)), _Tile(1, 4096, 2)]
    else:
        tiles = [_Tile(8, 4 * SCALE_BLOCK.value, 2)]
    tiles.append(tiles[-1]._replace(aligned=False))
    args = (*(arg for own in _operand_args(helper) for arg in own), Arg("m"), Arg("k"), *SCRATCH)
    kernel, found = "quantize_rows" if by_rows else "quantize_blocks", {}
    for tile in tiles:
        job = Job("triton", __name__, kernel, arch, args, (helper, tile))
        grid = Grid(tile.m, 0 if by_rows else tile.k, across_k=True)
        aligned = (_X, _A) if tile.aligned else ()
        needs = Needs(aligned, aligned, most_k=tile.k if tile.passes == 1 else 0)
        found[tile.name] = Recipe(((job, launch_of(job, grid)),), (), needs)
    return found


def _operand_args(helper: Helper) -> tuple[tuple[Arg, ...], ...]:
    return tuple(args_of(operand, slot) for slot, operand in enumerate(helper.operands))


def kernel_call(job: Job) -> KernelCall:
    helper, tile = job.details
    aligned = (_X, _A) if tile.aligned else ()
    facts = tuple(
        OperandFacts(each.kind, each.dtype, False, 16 // each.size if slot in aligned else 0)
        for slot, each in enumerate(helper.operands)
    )
    return KernelCall(
        quantize_rows if job.kernel == "quantize_rows" else quantize_blocks,
        job.arch,
        {"operands": _operand_args(helper), "m": Arg("m"), "k": Arg("k")},
        {"FACTS": facts, "TILE": tile, "LARGEST": float(LARGEST[helper.operands[_A].dtype])},
        tile.warps,
        elements={Arg("pointer", slot): each.dtype for slot, each in enumerate(helper.operands)},
        aligned=[Arg("pointer", slot) for slot in aligned],
    )


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _read(x, FACTS: tl.constexpr, rows, cols, m, k):
    pointers, _ = addresses(x, FACTS, rows, cols)
    values = tl.load(pointers, (rows < m) & (cols < whole(k, FACTS.vector)), 0.0)
    return widen(values, FACTS.element).to(tl.float32)


@triton.jit
def _scale(magnitudes, LARGEST: tl.constexpr):
    """Never subnormal, so that it has a reciprocal."""
    largest = reduce_rows("reduce_max", magnitudes)[:, None]
    scale = tl.maximum(tl.div_rn(largest, LARGEST), 2.0**-126, tl.PropagateNan.ALL)
    return tl.where(largest == 0, 1.0, scale)


@triton.jit
def _write(a, FACTS: tl.constexpr, rows, cols, m, k, values, scale):
    # One correction makes this the rounded quotient, for less than a division costs.
    reciprocal = tl.div_rn(1.0, scale)
    estimate = values * reciprocal
    quotient = tl.fma(tl.fma(-estimate, scale, values), reciprocal, estimate)
    pointers, _ = addresses(a, FACTS, rows, cols)
    inside = (rows < m) & (cols < whole(k, FACTS.vector))
    tl.store(pointers, narrow(quotient, pointers, FACTS.element), inside)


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
    """A CTA keeps the first TILE.k of its rows, and finds the rest again in the cache."""
    x, a_scale, a = operands
    rows = tl.program_id(0) * TILE.m + tl.arange(0, TILE.m)[:, None]
    cols = tl.arange(0, TILE.k)[None, :]
    follow_predecessor(PDL)
    end = k if TILE.passes > 1 else 0  # the loops cost registers, and so loads in flight
    kept = _read(x, FACTS[0], rows, cols, m, k)
    magnitudes = tl.abs(kept)
    for start in range(TILE.k, end, TILE.k):
        more = tl.abs(_read(x, FACTS[0], rows, start + cols, m, k))
        magnitudes = tl.maximum(magnitudes, more, tl.PropagateNan.ALL)
    scale = _scale(magnitudes, LARGEST)
    tl.store(a_scale[0] + rows.to(tl.int64) * a_scale[1], scale, rows < m)
    _write(a, FACTS[2], rows, cols, m, k, kept, scale)
    for start in range(TILE.k, end, TILE.k):
        values = _read(x, FACTS[0], rows, start + cols, m, k)
        _write(a, FACTS[2], rows, start + cols, m, k, values, scale)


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
    """A CTA takes TILE.m by TILE.k, as one short row for each scale."""
    x, a_scale, a = operands
    BLOCKS: tl.constexpr = TILE.k // SCALE_BLOCK
    tiles_k, each = tl.maximum(tl.cdiv(k, TILE.k), 1), tl.arange(0, TILE.m * BLOCKS)[:, None]
    rows = tl.program_id(0) // tiles_k * TILE.m + each // BLOCKS
    blocks = tl.program_id(0) % tiles_k * BLOCKS + each % BLOCKS
    cols = blocks * SCALE_BLOCK + tl.arange(0, SCALE_BLOCK)[None, :]
    follow_predecessor(PDL)
    values = _read(x, FACTS[0], rows, cols, m, k)
    scale = _scale(tl.abs(values), LARGEST)
    pointers, _ = addresses(a_scale, FACTS[1], rows, blocks)
    tl.store(pointers, scale, (rows < m) & (blocks * SCALE_BLOCK < k))
    _write(a, FACTS[2], rows, cols, m, k, values, scale)
