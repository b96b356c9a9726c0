"""Loads a K tile of packed weights, and has their format decode them.

The words are loaded in the order in which the tensor cores' left operand has them, so on a swapped
tile no weight leaves its thread. Each weight is rounded just as the Hopper kernel rounds it.

ir/weight_formats/base.py describes the layout, and triton_support/weight_formats/base.py the eight
axes of the tensors here. A *strip* is 16 rows.
"""

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import pairs
from aotgemm.kernels.triton_support.elements import widen
from aotgemm.kernels.triton_support.packed import (
    CHUNK_K,
    PANEL_ROWS,
    as_pointer,
    first_bit,
    fragment_offset,
    panel_of,
    scale_offset,
)
from aotgemm.kernels.triton_support.weight_formats.base import (
    COLUMN_AXIS,
    half_of_row,
    index_along,
    with_all_axes,
)


@triton.jit
def _plane_addresses(panels, strips, K: tl.constexpr, PLANE: tl.constexpr, PACKED: tl.constexpr):
    """Returns the addresses of the first K tile's words in one plane, as [runs, strips, words], and
    the first column of each run."""
    RUN_K: tl.constexpr = min(K, 16 * PLANE.run_bytes // PLANE.bits)  # the K that a run covers
    run_cols = (RUN_K * tl.arange(0, K // RUN_K))[:, None, None]
    offsets = fragment_offset(strips[None, :, None], run_cols, PLANE, PACKED)
    starts = as_pointer(panels[None, :, None] + offsets, tl.int32)
    WORDS: tl.constexpr = max(1, RUN_K * PLANE.bits // 64)  # in each of a strip's 32 threads
    RUN_WORDS: tl.constexpr = PLANE.run_bytes // 4
    words = tl.arange(0, 32 * WORDS)[None, None, :]
    if WORDS < RUN_WORDS:  # the K tile has only a part of each run
        words = words // WORDS * RUN_WORDS + words % WORDS
    if strips.shape[0] == 1 and K == RUN_K:
        # There is only one start. Triton turns it into a scalar but keeps the hint's three axes,
        # and then fails an assertion. So here the hint goes on the words' addresses.
        codes = tl.multiple_of(starts + words, (4, 4, PLANE.run_bytes))
    else:
        codes = tl.multiple_of(starts, (16, 16, 16)) + words
    return codes, run_cols


@triton.jit
def addresses(operand, first, n, N: tl.constexpr, K: tl.constexpr, PACKED: tl.constexpr):
    """Returns the `factor` that `weights` takes, for a tile of N by K from row `first` on.

    It has the result of `_plane_addresses` for each plane. Then come the addresses of the first K
    tile's words of scales, as [strips, row pairs, groups], and the first column of each group. A
    tile that reaches past the matrix repeats the matrix's last strip.
    """
    GROUP: tl.constexpr = min(K, PACKED.group)
    strips = tl.minimum(first + 16 * tl.arange(0, N // 16), tl.cdiv(n, 16) * 16 - 16)
    # Rounding the panels' stride changes nothing, but tells Triton that it is a multiple of 16.
    panels = panel_of(operand[0], operand[1] // 16 * 16, strips)
    planes = [_plane_addresses(panels, strips, K, PLANE, PACKED) for PLANE in PACKED.planes]
    group_cols = (GROUP * tl.arange(0, K // GROUP))[None, None, :]
    rows = strips[:, None, None] + tl.arange(0, 8)[None, :, None]
    scales = panels[:, None, None] + scale_offset(rows, group_cols, PACKED) // 4 * 4
    return planes, as_pointer(scales, tl.int32), group_cols


@triton.jit
def _load_plane(
    plane,
    start,
    stored_cols,
    K: tl.constexpr,
    GROUPS: tl.constexpr,
    INDEX: tl.constexpr,
    PACKED: tl.constexpr,
):
    """Loads a K tile's words in one plane, and returns them with the eight axes."""
    PLANE: tl.constexpr = PACKED.planes[INDEX]
    code_addresses, run_cols = plane
    STRIPS: tl.constexpr = code_addresses.shape[1]
    WORDS: tl.constexpr = code_addresses.shape[2] // 32
    row_0 = tl.full((), 0, tl.int32)
    FIRST_TILE: tl.constexpr = PACKED.header_bytes + PLANE.start
    distance = (fragment_offset(row_0, start, PLANE, PACKED) - FIRST_TILE) // 4  # in words
    # Rounding it changes nothing, but tells Triton that it can load WORDS words at once.
    words = tl.load(code_addresses + distance // WORDS * WORDS, run_cols < stored_cols, 0)
    words = words.reshape(words.shape[0], STRIPS, 8, 4, WORDS).permute(1, 2, 0, 4, 3)
    if PLANE.fragments_in_word > 1:
        # Each fragment gets a copy of the word that it shares, shifted down to its own bits.
        SHARING: tl.constexpr = min(K // 16, PLANE.fragments_in_word)
        cols = 16 * tl.arange(0, SHARING) + (start if PLANE.fragments_in_word > SHARING else 0)
        shifts = first_bit(cols, PLANE)[None, None, None, :, None]
        words = words.reshape(STRIPS, 8, K // 16 // SHARING, 1, 4) >> shifts
    return words.reshape(STRIPS, 1, 8, GROUPS, K // 16 // GROUPS, max(1, PLANE.bits // 4), 4, 1)


@triton.jit
def weights(
    factor,
    start,
    k,
    K: tl.constexpr,
    LEFT: tl.constexpr,
    MASKED: tl.constexpr,
    FACTOR: tl.constexpr,
    PACKED: tl.constexpr,
):
    """Returns the decoded K tile from column `start` on: [rows, K] if `LEFT`, or else [K, rows].

    FACTOR is the type that the tensor cores take, as `OpFacts` names it.
    """
    plane_addresses, scale_addresses, group_cols = factor
    STRIPS: tl.constexpr = scale_addresses.shape[0]
    GROUPS: tl.constexpr = group_cols.shape[2]
    # The last chunk is padded, so only a tile that is deeper than a chunk can reach past the end.
    stored_cols = tl.cdiv(k, CHUNK_K) * CHUNK_K - start if MASKED and K > CHUNK_K else K

    planes = [_load_plane(plane_addresses[0], start, stored_cols, K, GROUPS, 0, PACKED)]
    if len(PACKED.planes) == 2:
        planes += [_load_plane(plane_addresses[1], start, stored_cols, K, GROUPS, 1, PACKED)]

    # This is the distance in words from the first K tile.
    row_0 = tl.full((), 0, tl.int32)
    to_scales = (scale_offset(row_0, start, PACKED) - PACKED.header_bytes - PACKED.code_bytes) // 4
    scale_words = with_all_axes(tl.load(scale_addresses + to_scales, group_cols < stored_cols, 0))
    # Two groups can share a word of scales, so a decoder needs to know which groups are odd. A tile
    # of two or more groups always starts at an even one.
    groups = group_cols // PACKED.group + (start // PACKED.group if 2 * PACKED.group > K else 0)
    if PACKED.mma_type == "e4m3":
        values = _e4m3_weights(planes[0], scale_words, groups, FACTOR == "fp8", PACKED)
    else:
        scales = PACKED.functions.decode_scales(scale_words, groups, PACKED)
        zeros = 0
        if PACKED.zero_points != "none":
            zero_words = tl.load(scale_addresses + to_scales + 1, group_cols < stored_cols, 0)
            zeros = half_of_row(with_all_axes(zero_words))
        values = _16_bit_weights(planes, scales, zeros, PACKED)
    return values.reshape(STRIPS * 16, K) if LEFT else values.reshape(STRIPS * 16, K).T


@triton.jit
def _e4m3_weights(words, scale_words, groups, HAS_FP8: tl.constexpr, PACKED: tl.constexpr):
    """A GPU without FP8 tensor cores gets the same values in fp16."""
    registers = PACKED.functions.look_up(words, scale_words, groups, HAS_FP8)
    in_register = tl.arange(0, 4).reshape(1, 1, 1, 1, 1, 1, 1, 4)
    bits = (registers >> 8 * in_register).to(tl.uint8)
    if HAS_FP8:
        return bits.to(tl.float8e4nv, bitcast=True)
    else:
        return widen(bits, "e4m3")


@triton.jit
def _16_bit_weights(planes, scales, zeros, PACKED: tl.constexpr):
    values = PACKED.functions.decode_codes(planes, zeros, PACKED)
    if PACKED.zero_points == "float":
        values = pairs.fma(values, scales, zeros, PACKED.mma_type)
    else:
        values = pairs.multiply(values, scales, PACKED.mma_type)
    return pairs.half(values, index_along(COLUMN_AXIS), PACKED.mma_type)


@triton.jit
def row_scales(operand, rows, n, k):
    """Loads the scales in the panels' headers, which apply to the sums. K = 0 has no headers."""
    pointers = as_pointer(panel_of(operand[0], operand[1], rows), tl.float32) + rows % PANEL_ROWS
    return tl.load(pointers, rows < tl.where(k > 0, n, 0), 0.0)
