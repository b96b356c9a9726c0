"""The main loop, which sums a tile's products over its share of K.

A gated op has two sets of sums, `product` and `up`. Any other op carries an `up` along too, which
the compiler removes. With `swap_ab`, the loop keeps the sums as [N, M], and transposes them after.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.kernels.triton_gemm.device import microscaled, unpack
from aotgemm.kernels.triton_gemm.device.factors import along, open_factor, read_factor, type_of
from aotgemm.kernels.triton_gemm.device.facts import A_SLOT, W_SLOT
from aotgemm.kernels.triton_support.operands import SCALE_BLOCK, source_rows


class _LoopInputs(NamedTuple):
    """What every K tile of one tile of D is read with."""

    operands: Any
    a: Any  # these three come from `open_factor`
    w: Any
    up: Any
    a_scale_rows: Any  # the tile's rows in A's block scales
    w_scale_rows: Any  # and in those of the weights
    k: Any


class _MicroscaledInputs(NamedTuple):
    """The same for a microscaled A. The factors come from `microscaled`."""

    a: Any
    w: Any
    up: Any
    k: Any


@triton.jit
def _block_scales(operands, SLOT: tl.constexpr, rows, k_start, k):
    """Returns the scales of the block at `k_start`. A SLOT of 0 means that there are none."""
    if SLOT:
        scales = operands[SLOT]
        block = tl.minimum(k_start, k - 1) // SCALE_BLOCK
        row_starts = scales.pointer + rows.to(tl.int64) * scales.row_stride
        return tl.load(row_starts + block.to(tl.int64) * scales.col_stride)
    else:
        return 1.0


@triton.jit
def _dot_with_unit_scales(left, right, sums):
    """Multiplies FP8 as MXFP8 whose scales are all 1, which is the e8m0 byte 127."""
    BLOCKS: tl.constexpr = left.shape[1] // 32
    left_scales = tl.full((left.shape[0], BLOCKS), 127, tl.uint8)
    right_scales = tl.full((right.shape[1], BLOCKS), 127, tl.uint8)
    LEFT: tl.constexpr = "e4m3" if left.dtype == tl.float8e4nv else "e5m2"
    RIGHT: tl.constexpr = "e4m3" if right.dtype == tl.float8e4nv else "e5m2"
    return tl.dot_scaled(left, left_scales, LEFT, right, right_scales, RIGHT, sums)


@triton.jit
def _accumulate(sums, a, w, scale, OP: tl.constexpr, TILE: tl.constexpr):
    left, right = (w, a) if TILE.swap_ab else (a, w)
    if TILE.unit_scales and OP.promotes:
        return tl.fma(_dot_with_unit_scales(left, right, None), scale, sums)
    elif TILE.unit_scales:
        return _dot_with_unit_scales(left, right, sums)
    elif OP.promotes:
        block_sums = tl.dot(left, right, input_precision=OP.precision, out_dtype=type_of(OP.acc))
        # This is an fma even for a scale of 1, as Triton would fold a plain + into the dot.
        return tl.fma(block_sums.to(tl.float32), scale, sums)
    else:
        return tl.dot(left, right, sums, OP.precision, out_dtype=sums.dtype)


@triton.jit
def _add_microscaled_k_tile(product, up, inputs, k_tile, OP: tl.constexpr, TILE: tl.constexpr):
    """These reads are always masked along K, so there is no MASKED."""
    a = microscaled.read_activations(inputs.a, k_tile, inputs.k, OP, TILE)
    w = microscaled.read_weights(inputs.w, k_tile, inputs.k, OP, TILE)
    product = microscaled.accumulate(product, a, w, OP, TILE)
    if OP.up:
        w = microscaled.read_weights(inputs.up, k_tile, inputs.k, OP, TILE)
        up = microscaled.accumulate(up, a, w, OP, TILE)
    return product, up


@triton.jit
def _add_plain_k_tile(
    product, up, inputs, k_tile, OP: tl.constexpr, TILE: tl.constexpr, MASKED: tl.constexpr
):
    DEPTH: tl.constexpr = TILE.dot_depth
    operands = inputs.operands
    k = inputs.k
    for step in tl.static_range(TILE.k // DEPTH):
        k_start = k_tile * TILE.k + step * DEPTH
        a = read_factor(inputs.a, A_SLOT, k_start, k, DEPTH, not TILE.swap_ab, MASKED, OP)
        w = read_factor(inputs.w, W_SLOT, k_start, k, DEPTH, TILE.swap_ab, MASKED, OP)
        a_scale = _block_scales(operands, OP.a_blocks, inputs.a_scale_rows, k_start, k)
        scale = a_scale * _block_scales(operands, OP.w_blocks, inputs.w_scale_rows, k_start, k)
        product = _accumulate(product, a, w, scale, OP, TILE)
        if OP.up:
            w = read_factor(inputs.up, OP.up, k_start, k, DEPTH, TILE.swap_ab, MASKED, OP)
            scale = a_scale * _block_scales(operands, OP.up_blocks, inputs.w_scale_rows, k_start, k)
            up = _accumulate(up, a, w, scale, OP, TILE)
    return product, up


@triton.jit
def _add_k_tile(
    product, up, inputs, k_tile, OP: tl.constexpr, TILE: tl.constexpr, MASKED: tl.constexpr
):
    if len(OP.microscaled_a):
        return _add_microscaled_k_tile(product, up, inputs, k_tile, OP, TILE)
    else:
        return _add_plain_k_tile(product, up, inputs, k_tile, OP, TILE, MASKED)


@triton.jit
def _open_microscaled_inputs(operands, position, n, k, OP: tl.constexpr, TILE: tl.constexpr):
    first_col = position.tile_col * TILE.n
    return _MicroscaledInputs(
        a=microscaled.open_activations(operands, position.first_row, position.end, OP, TILE),
        w=microscaled.open_weights(operands[W_SLOT], first_col, n, OP, TILE),
        up=microscaled.open_weights(operands[OP.up if OP.up else W_SLOT], first_col, n, OP, TILE),
        k=k,
    )


@triton.jit
def _open_inputs(
    maps, operands, batch_in_maps, position, n, k, OP: tl.constexpr, TILE: tl.constexpr
):
    UP_SLOT: tl.constexpr = OP.up if OP.up else W_SLOT
    DEPTH: tl.constexpr = TILE.dot_depth
    SWAP: tl.constexpr = TILE.swap_ab
    first_row = position.first_row
    end = position.end
    rows = first_row + tl.arange(0, TILE.m)
    first_col = position.tile_col * TILE.n

    if OP.operands[A_SLOT].index_slot:
        a_scale_rows = source_rows(operands, OP.operands[A_SLOT], rows, end)
    else:
        a_scale_rows = rows % end
    if TILE.n > SCALE_BLOCK:
        cols = tl.minimum(first_col + tl.arange(0, TILE.n), n - 1)
        w_scale_rows = along(cols // SCALE_BLOCK, SWAP)
    else:
        w_scale_rows = tl.minimum(first_col, n - 1) // SCALE_BLOCK  # one scale for the whole tile

    return _LoopInputs(
        operands=operands,
        a=open_factor(
            maps, operands, batch_in_maps, A_SLOT, first_row, end, TILE.m, DEPTH, not SWAP, OP
        ),
        w=open_factor(maps, operands, batch_in_maps, W_SLOT, first_col, n, TILE.n, DEPTH, SWAP, OP),
        up=open_factor(
            maps, operands, batch_in_maps, UP_SLOT, first_col, n, TILE.n, DEPTH, SWAP, OP
        ),
        a_scale_rows=along(a_scale_rows, not SWAP),
        w_scale_rows=w_scale_rows,
        k=k,
    )


@triton.jit
def multiply(
    maps, operands, batch_in_maps, position, n, k, split, OP: tl.constexpr, TILE: tl.constexpr
):
    """Returns the tile's sums `product` and `up`, as [M, N], over this split's share of K."""
    if len(OP.microscaled_a):
        inputs = _open_microscaled_inputs(operands, position, n, k, OP, TILE)
    else:
        inputs = _open_inputs(maps, operands, batch_in_maps, position, n, k, OP, TILE)
    SHAPE: tl.constexpr = (TILE.n, TILE.m) if TILE.swap_ab else (TILE.m, TILE.n)
    product = tl.zeros(SHAPE, tl.float32 if OP.promotes else type_of(OP.acc))
    up = product

    if TILE.masks_all_k:
        k_tiles = tl.cdiv(k, TILE.k)
    else:
        # Only the partial tile at K's end needs masks. It goes first, while registers are free.
        k_tiles = k // TILE.k
        if (k % TILE.k != 0) & (split == 0):
            product, up = _add_k_tile(product, up, inputs, k_tiles, OP, TILE, MASKED=True)
    for k_tile in range(k_tiles * split // TILE.split_k, k_tiles * (split + 1) // TILE.split_k):
        product, up = _add_k_tile(
            product, up, inputs, tl.cast(k_tile, tl.int32), OP, TILE, MASKED=TILE.masks_all_k
        )

    if TILE.swap_ab:
        product = product.T
        up = up.T
    if OP.row_scales:
        cols = (position.tile_col * TILE.n + tl.arange(0, TILE.n))[None, :]
        product *= unpack.row_scales(operands[W_SLOT], cols, n, k)
        up *= unpack.row_scales(operands[OP.up if OP.up else W_SLOT], cols, n, k)
    return product, up
