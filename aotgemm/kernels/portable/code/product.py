"""The main loop: a tile's sums over its share of K."""

import triton
import triton.language as tl

from aotgemm.kernels.common.elements import widen
from aotgemm.kernels.common.operands import SCALE_BLOCK, addresses, source_rows, whole
from aotgemm.kernels.portable.code import unpack


@triton.constexpr_function
def _type(name):
    types = {"fp16": tl.float16, "bf16": tl.bfloat16, "fp32": tl.float32}
    return (types | {"int8": tl.int8, "int32": tl.int32})[name]


@triton.jit
def zero_sums(OP: tl.constexpr, TILE: tl.constexpr):
    return tl.zeros((TILE.m, TILE.n), tl.float32 if OP.promotes else _type(OP.acc))


@triton.jit
def _factor(operand, FACTS: tl.constexpr, rows, end, depth):
    """Rows past the end wrap around, which spares the loop their masks."""
    return addresses(operand, FACTS, rows % whole(end, FACTS.vector * FACTS.transposed), depth)


@triton.jit
def _load(factor, FACTS: tl.constexpr, depth, start, k, OP: tl.constexpr, MASKED: tl.constexpr):
    pointers = factor[0] + start.to(tl.int64) * factor[1]
    if MASKED:
        x = tl.load(pointers, depth < whole(k - start, FACTS.vector * (not FACTS.transposed)), 0.0)
    else:
        x = tl.load(pointers)
    if OP.factor != "fp8":
        x = widen(x, FACTS.element).to(_type(OP.factor))
    return x


@triton.jit
def _columns(tile_n, TILE: tl.constexpr):
    return (tile_n * TILE.n + tl.arange(0, TILE.n))[None, :]


@triton.jit
def _weight_factor(
    operand, FACTS: tl.constexpr, tile_n, n, depth, OP: tl.constexpr, TILE: tl.constexpr
):
    if len(OP.packed):
        return operand, tile_n * TILE.n
    else:
        return _factor(operand, FACTS, _columns(tile_n, TILE), n, depth[:, None])


@triton.jit
def _weights(
    factor,
    FACTS: tl.constexpr,
    depth,
    start,
    n,
    k,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    MASKED: tl.constexpr,
):
    if len(OP.packed):
        return unpack.weights(factor[0], factor[1], start, n, k, TILE.n, TILE.k, OP.packed[0])
    else:
        return _load(factor, FACTS, depth[:, None], start, k, OP, MASKED)


@triton.jit
def _scale(operands, SLOT: tl.constexpr, rows, start, k):
    if SLOT:
        operand, block = operands[SLOT], tl.minimum(start, k - 1) // SCALE_BLOCK
        return tl.load(
            operand[0] + rows.to(tl.int64) * operand[1] + block.to(tl.int64) * operand[2]
        )
    else:
        return 1.0


@triton.jit
def _add(sums, a, w, scale, OP: tl.constexpr):
    if OP.promotes:
        part = tl.dot(a, w, input_precision=OP.precision, out_dtype=_type(OP.acc))
        return tl.fma(part.to(tl.float32), scale, sums)  # Triton would fold a + into the dot
    else:
        return tl.dot(a, w, sums, OP.precision, out_dtype=sums.dtype)


@triton.jit
def _k_tile(product, up, place, k_tile, OP: tl.constexpr, TILE: tl.constexpr, MASKED: tl.constexpr):
    operands, a_factor, w_factor, up_factor, depth, scale_rows, scale_col, n, k = place
    DEPTH: tl.constexpr = depth.shape[0]
    for part in tl.static_range(TILE.k // DEPTH):
        start = k_tile * TILE.k + part * DEPTH
        a = _load(a_factor, OP.operands[0], depth[None, :], start, k, OP, MASKED)
        w = _weights(w_factor, OP.operands[1], depth, start, n, k, OP, TILE, MASKED)
        a_scale = _scale(operands, OP.a_blocks, scale_rows, start, k)
        scale = a_scale * _scale(operands, OP.w_blocks, scale_col, start, k)
        product = _add(product, a, w, scale, OP)
        if OP.up:
            w = _weights(up_factor, OP.operands[OP.up], depth, start, n, k, OP, TILE, MASKED)
            up = _add(up, a, w, a_scale * _scale(operands, OP.up_blocks, scale_col, start, k), OP)
    return product, up


@triton.jit
def multiply(operands, rows, tile_n, end, n, k, split, OP: tl.constexpr, TILE: tl.constexpr):
    depth = tl.arange(0, SCALE_BLOCK if OP.promotes and TILE.k > SCALE_BLOCK else TILE.k)
    UP: tl.constexpr = OP.up if OP.up else 1
    if OP.operands[0].index_slot:
        a_rows = source_rows(operands, OP.operands[0], rows, end)[:, None]
        a_factor = addresses(operands[0], OP.operands[0], a_rows, depth[None, :])
    else:
        a_rows = (rows % end)[:, None]
        a_factor = _factor(operands[0], OP.operands[0], rows[:, None], end, depth[None, :])
    if TILE.n > SCALE_BLOCK:
        scale_cols = tl.minimum(_columns(tile_n, TILE), n - 1) // SCALE_BLOCK
    else:
        scale_cols = tile_n * TILE.n // SCALE_BLOCK
    place = (
        operands,
        a_factor,
        _weight_factor(operands[1], OP.operands[1], tile_n, n, depth, OP, TILE),
        _weight_factor(operands[UP], OP.operands[UP], tile_n, n, depth, OP, TILE),
        depth,
        a_rows,
        scale_cols,
        n,
        k,
    )
    product, up = zero_sums(OP, TILE), zero_sums(OP, TILE)
    if TILE.fallback:
        k_tiles = tl.cdiv(k, TILE.k)
    else:
        # Only what whole tiles leave of K needs masks. It goes first, while registers are free.
        k_tiles = k // TILE.k
        if (k % TILE.k != 0) & (split == 0):
            product, up = _k_tile(product, up, place, k_tiles, OP, TILE, True)
    for k_tile in range(k_tiles * split // TILE.split, k_tiles * (split + 1) // TILE.split):
        product, up = _k_tile(
            product, up, place, tl.cast(k_tile, tl.int32), OP, TILE, TILE.fallback
        )
    if OP.row_scales:
        product *= unpack.row_scales(operands[1], _columns(tile_n, TILE), n, k)
        up *= unpack.row_scales(operands[UP], _columns(tile_n, TILE), n, k)
    return product, up
