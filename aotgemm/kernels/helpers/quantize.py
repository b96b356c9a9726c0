"""The kernels of NAME_quantize_DTYPE. Their operands are x, a_scale and a."""

import triton
import triton.language as tl

from aotgemm.kernels.common.elements import narrow, widen
from aotgemm.kernels.portable.code.epilogue import reduce_rows
from aotgemm.kernels.common.operands import addresses, whole
from aotgemm.kernels.portable.code.product import SCALE_BLOCK
from aotgemm.kernels.portable.code.schedule import follow_predecessor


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
    """A block keeps the first TILE.k of its rows, and finds the rest again in the cache."""
    x, a_scale, a = operands
    rows = tl.program_id(0) * TILE.m + tl.arange(0, TILE.m)[:, None]
    cols = tl.arange(0, TILE.k)[None, :]
    follow_predecessor(PDL)
    end = k if TILE.stages > 1 else 0  # the loops cost registers, and so loads in flight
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
    """A block takes TILE.m by TILE.k, as one short row for each scale."""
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
