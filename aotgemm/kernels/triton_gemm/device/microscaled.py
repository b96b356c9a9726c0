"""Reads and multiplies microscaled factors, whose codes and scales both go to `tl.dot_scaled`.

On Blackwell, Triton makes a block-scaled MMA of that. On other GPUs it widens both factors to bf16,
which holds each code times its scale exactly.

ir/microscaling.py describes A, and ir/weight_formats/microscaled.py the packed weights. A tile's K
is a whole number of the weights' chunks.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.kernels.triton_gemm.device.facts import A_SLOT
from aotgemm.kernels.triton_support.microscaling import SCALES_IN_WORD, scale_addresses
from aotgemm.kernels.triton_support.operands import addresses, as_multiple_of, source_rows
from aotgemm.kernels.triton_support.packed import (
    CHUNK_K,
    PANEL_ROWS,
    as_pointer,
    panel_of,
    row_major_code_offset,
    row_major_scale_offset,
)


class _Factor(NamedTuple):
    """Pointers to the bytes of a factor's first K tile, as [rows, K]."""

    codes: Any
    scales: Any
    # The bytes from one K tile to the next.
    code_step: Any
    scale_step: Any


class _KTile(NamedTuple):
    """One K tile of a factor, as [rows, K]."""

    codes: Any
    scales: Any


@triton.jit
def open_activations(operands, first_row, end, OP: tl.constexpr, TILE: tl.constexpr):
    """Rows past `end` wrap around, so that the main loop needs no masks for them."""
    TYPE: tl.constexpr = OP.microscaled_a[0]
    FACTS: tl.constexpr = OP.operands[A_SLOT]
    BYTES: tl.constexpr = TILE.k // TYPE.codes_in_byte
    BLOCKS: tl.constexpr = TILE.k // TYPE.block
    rows = first_row + tl.arange(0, TILE.m)
    rows = source_rows(operands, FACTS, rows, end) if FACTS.index_slot else rows % end

    byte_cols = tl.arange(0, BYTES)[None, :]
    codes, col_stride = addresses(operands[A_SLOT], FACTS, rows[:, None], byte_cols)
    scales = operands[OP.a_microscales]
    words_in_tile: tl.constexpr = BLOCKS // SCALES_IN_WORD
    return _Factor(
        codes=codes,
        scales=scale_addresses(scales, rows[:, None], tl.arange(0, BLOCKS)[None, :]),
        code_step=BYTES * col_stride,
        scale_step=words_in_tile * scales.col_stride * SCALES_IN_WORD,
    )


@triton.jit
def open_weights(weights, first_row, n, OP: tl.constexpr, TILE: tl.constexpr):
    """A tile that reaches past the last panel repeats it.

    Rows past N may hold anything, but they only affect columns of D that are never stored. Not
    clamping them keeps a thread's addresses in a panel at fixed distances, which saves registers.
    """
    PACKED: tl.constexpr = OP.packed[0]
    in_tile = tl.arange(0, TILE.n)[:, None]
    panel_tops = tl.minimum(first_row + in_tile // PANEL_ROWS * PANEL_ROWS, n - 1)
    # Rounding the panels' stride changes nothing, but tells Triton that it is a multiple of 16.
    panel_bytes = weights.row_stride // 16 * 16
    panels = panel_of(as_pointer(weights.pointer, tl.uint8), panel_bytes, panel_tops)
    rows = first_row % PANEL_ROWS + in_tile
    byte_cols = tl.arange(0, TILE.k // 2)[None, :]
    groups = tl.arange(0, TILE.k // PACKED.group)[None, :]
    STEP: tl.constexpr = TILE.k // CHUNK_K * PACKED.chunk_bytes
    return _Factor(
        codes=panels + row_major_code_offset(rows, byte_cols, PACKED),
        scales=panels + row_major_scale_offset(rows, groups, PACKED),
        code_step=STEP,
        scale_step=STEP,
    )


@triton.jit
def _read(factor, k_tile, code_count, scale_count):
    """Reads the first bytes of each row of a K tile. Zeros stand for the rest."""
    codes = factor.codes + k_tile.to(tl.int64) * factor.code_step
    scales = factor.scales + k_tile.to(tl.int64) * factor.scale_step
    return _KTile(
        codes=tl.load(codes, tl.arange(0, codes.shape[1])[None, :] < code_count, 0),
        scales=tl.load(scales, tl.arange(0, scales.shape[1])[None, :] < scale_count, 0),
    )


@triton.jit
def read_activations(a, k_tile, k, OP: tl.constexpr, TILE: tl.constexpr):
    """If K is odd, the last byte has a code too many. The weights have a 0 in its place."""
    TYPE: tl.constexpr = OP.microscaled_a[0]
    k_remaining = k - k_tile * TILE.k
    byte_count = tl.cdiv(k_remaining, TYPE.codes_in_byte)
    byte_count = as_multiple_of(byte_count, OP.operands[A_SLOT].vector)
    block_count = tl.cdiv(k_remaining, TYPE.block)
    word_count = tl.cdiv(block_count, SCALES_IN_WORD)
    codes, scales = _read(a, k_tile, byte_count, word_count * SCALES_IN_WORD)
    # The last word's bytes past the last block may hold anything, even a NaN.
    is_block = tl.arange(0, scales.shape[1])[None, :] < block_count
    return _KTile(codes, tl.where(is_block, scales, tl.zeros_like(scales)))


@triton.jit
def read_weights(w, k_tile, k, OP: tl.constexpr, TILE: tl.constexpr):
    """The last chunk is padded with zeros, so only a deeper tile can reach past the matrix."""
    chunks = tl.cdiv(k - k_tile * TILE.k, CHUNK_K) if TILE.k > CHUNK_K else 1
    return _read(w, k_tile, chunks * (CHUNK_K // 2), chunks * (CHUNK_K // OP.packed[0].group))


@triton.jit
def _dot(sums, left, LEFT: tl.constexpr, right, RIGHT: tl.constexpr, SCALES: tl.constexpr):
    """LEFT and RIGHT are the codes' types. Triton takes scales that are plain bytes as e8m0."""
    SCALE_TYPE: tl.constexpr = tl.float8e4nv if SCALES == "e4m3" else tl.uint8
    return tl.dot_scaled(
        left.codes.to(tl.uint8, bitcast=True),
        left.scales.to(SCALE_TYPE, bitcast=True),
        LEFT,
        right.codes.to(tl.uint8, bitcast=True).T,
        right.scales.to(SCALE_TYPE, bitcast=True),
        RIGHT,
        sums,
    )


@triton.jit
def accumulate(sums, a, w, OP: tl.constexpr, TILE: tl.constexpr):
    TYPE: tl.constexpr = OP.microscaled_a[0]
    if TILE.swap_ab:
        return _dot(sums, w, "e2m1", a, TYPE.code_type, TYPE.scale_type)
    else:
        return _dot(sums, a, TYPE.code_type, w, "e2m1", TYPE.scale_type)
