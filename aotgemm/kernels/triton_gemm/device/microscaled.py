"""Reads and multiplies microscaled factors, whose codes and scales both go to `tl.dot_scaled`.

Where it can, Triton makes one of Blackwell's block-scaled MMAs of that. Otherwise it widens both
factors to bf16, which is exact within bf16's range. docs/microscaling.md says when it does which.

ir/microscaling.py describes A, and ir/weight_formats/microscaled.py the packed weights. A tile's K
is a whole number of the weights' chunks.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.kernels.triton_gemm.device.facts import A_SLOT
from aotgemm.kernels.triton_support.microscaling import SCALES_IN_WORD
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
    """Pointers into a factor's first K tile, each with a row for each of the factor's rows.

    Scales are read in words of four. As single bytes, a small tile would give each thread too few
    of them for an asynchronous copy.
    """

    code_bytes: Any
    scale_words: Any
    # How far the pointers move from one K tile to the next.
    byte_step: Any
    word_step: Any


class _KTile(NamedTuple):
    """One K tile of a factor: its bytes of codes, and a byte for each block's scale."""

    codes: Any
    scales: Any


@triton.jit
def open_activations(operands, first_row, end, OP: tl.constexpr, TILE: tl.constexpr):
    """Rows past `end` wrap around, so that the main loop needs no masks for them."""
    TYPE: tl.constexpr = OP.microscaled_a[0]
    FACTS: tl.constexpr = OP.operands[A_SLOT]
    SCALE_FACTS: tl.constexpr = OP.operands[OP.a_microscales]
    BYTES: tl.constexpr = TILE.k // TYPE.codes_in_byte
    WORDS: tl.constexpr = TILE.k // TYPE.block // SCALES_IN_WORD
    rows = first_row + tl.arange(0, TILE.m)
    rows = source_rows(operands, FACTS, rows, end) if FACTS.index_slot else rows % end

    code_bytes, byte_stride = addresses(
        operands[A_SLOT], FACTS, rows[:, None], tl.arange(0, BYTES)[None, :]
    )
    scale_words, word_stride = addresses(
        operands[OP.a_microscales], SCALE_FACTS, rows[:, None], tl.arange(0, WORDS)[None, :]
    )
    return _Factor(code_bytes, scale_words, BYTES * byte_stride, WORDS * word_stride)


@triton.jit
def open_weights(weights, first_row, n, OP: tl.constexpr, TILE: tl.constexpr):
    """A tile that reaches past the last panel repeats it.

    Rows past N may hold anything, but they only affect columns of D that are never stored. Not
    clamping them keeps a thread's addresses in a panel at fixed distances, which saves registers.
    """
    PACKED: tl.constexpr = OP.packed[0]
    matrix = as_pointer(weights.pointer, tl.uint8)
    panel_bytes = as_multiple_of(weights.row_stride, 16)

    in_tile = tl.arange(0, TILE.n)[:, None]
    panel_tops = tl.minimum(first_row + in_tile // PANEL_ROWS * PANEL_ROWS, n - 1)
    panels = panel_of(matrix, panel_bytes, panel_tops)
    rows = first_row % PANEL_ROWS + in_tile
    byte_cols = tl.arange(0, TILE.k // 2)[None, :]
    WORDS: tl.constexpr = TILE.k // PACKED.group // SCALES_IN_WORD
    first_groups = tl.arange(0, WORDS)[None, :] * SCALES_IN_WORD  # of each word
    scale_offsets = row_major_scale_offset(rows, first_groups, PACKED)
    STEP: tl.constexpr = TILE.k // CHUNK_K * PACKED.chunk_bytes
    return _Factor(
        code_bytes=panels + row_major_code_offset(rows, byte_cols, PACKED),
        scale_words=as_pointer(panels + scale_offsets, tl.int32),
        byte_step=STEP,
        word_step=STEP // SCALES_IN_WORD,  # a scale has one byte
    )


@triton.jit
def _read(factor, k_tile, byte_count, block_count):
    """Reads each row's first `byte_count` bytes of codes in a K tile, and the scales of its first
    `block_count` blocks. Zeros stand for the rest."""
    code_bytes = factor.code_bytes + k_tile.to(tl.int64) * factor.byte_step
    codes = tl.load(code_bytes, tl.arange(0, code_bytes.shape[1])[None, :] < byte_count, 0)

    scale_words = factor.scale_words + k_tile.to(tl.int64) * factor.word_step
    ROWS: tl.constexpr = scale_words.shape[0]
    WORDS: tl.constexpr = scale_words.shape[1]
    words = tl.load(scale_words, tl.arange(0, WORDS)[None, :] * SCALES_IN_WORD < block_count, 0)
    shifts = 8 * tl.arange(0, SCALES_IN_WORD)[None, None, :]
    scales = (words[:, :, None] >> shifts).reshape(ROWS, WORDS * SCALES_IN_WORD)
    # In A, the last word's bytes past the last block may hold anything, even a NaN.
    is_block = tl.arange(0, WORDS * SCALES_IN_WORD)[None, :] < block_count
    return _KTile(codes, tl.where(is_block, scales, 0).to(tl.uint8))


@triton.jit
def read_activations(a, k_tile, k, OP: tl.constexpr, TILE: tl.constexpr):
    """If K is odd, the last byte has a code too many. The weights have a 0 in its place."""
    TYPE: tl.constexpr = OP.microscaled_a[0]
    k_remaining = k - k_tile * TILE.k
    byte_count = tl.cdiv(k_remaining, TYPE.codes_in_byte)
    byte_count = as_multiple_of(byte_count, OP.operands[A_SLOT].vector)
    return _read(a, k_tile, byte_count, tl.cdiv(k_remaining, TYPE.block))


@triton.jit
def read_weights(w, k_tile, k, OP: tl.constexpr, TILE: tl.constexpr):
    """The last chunk is padded with zeros. So only a tile whose k is more than one chunk can reach
    past the matrix."""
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
