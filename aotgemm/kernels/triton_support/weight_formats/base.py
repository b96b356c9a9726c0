"""`TritonFunctions`, which lists a weight format's Triton code, and the parts that formats share.

A decoder works on all of a tile's weights at once, as a tensor with eight axes. Its inputs have a
length of 1 along the axes that they do not depend on, and broadcasting does the rest.

    axis  length  what it counts
    0     any     strips of 16 rows
    1     2       the two rows of a row pair, which are 8 apart
    2     8       the row pairs of a strip
    3     any     groups
    4     any     the fragments of a group
    5     2       the left and right 8 columns of a fragment
    6     4       the threads that share a row pair
    7     2       the two columns of a pair, which stay in one word until decoding ends

One thread holds all the values along an axis of length 2. So the compiler folds whatever depends on
those axes into constants, and a `tl.where` on them costs nothing.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.packed import CHUNK_K, as_pointer
from aotgemm.kernels.triton_support.weight_formats import offset_rounding

ROW_AXIS = tl.constexpr(1)
SIDE_AXIS = tl.constexpr(5)
COLUMN_AXIS = tl.constexpr(7)


@triton.jit
def index_along(AXIS: tl.constexpr):
    """Returns 0 and 1, along one of the axes of length 2."""
    return tl.arange(0, 2).reshape([2 if axis == AXIS else 1 for axis in (0, 1, 2, 3, 4, 5, 6, 7)])


@triton.jit
def pair_number():
    """Returns each pair's number in its fragment, from 0 to 3."""
    return index_along(ROW_AXIS) + 2 * index_along(SIDE_AXIS)


@triton.jit
def with_all_axes(values):
    """Gives the eight axes to a tensor of [strips, row pairs, groups]."""
    return values[:, None, :, :, None, None, None, None]


@triton.jit
def half_of_row(words):
    """Takes words with a half for each row of a row pair, and gives each row its half twice."""
    return pairs.pick_bytes(words, 0, tl.where(index_along(ROW_AXIS) == 0, 0x1010, 0x3232))


@triton.jit
def _moved(planes, others, MOVE: tl.constexpr):
    words = planes[MOVE.plane]
    shifted = words << MOVE.left if MOVE.left >= 0 else words >> -MOVE.left
    return pairs.masked(shifted, MOVE.mask, others)


@triton.jit
def moved_bits(planes, others, PACKED: tl.constexpr):
    """Applies the format's `bit_moves` to get each pair's codes, and ors in `others`."""
    pair = pair_number()
    values = 0
    for number in tl.static_range(4):
        bits = others
        for move in tl.static_range(len(PACKED.bit_moves[number])):
            bits = _moved(planes, bits, PACKED.bit_moves[number][move])
        values = tl.where(pair == number, bits, values)
    return values


@triton.jit
def bytes_of_pair(words):
    """Returns each pair's 8-bit codes in the low bytes of its halves."""
    return pairs.pick_bytes(words, 0, tl.where(index_along(ROW_AXIS) == 0, 0x4140, 0x4342))


@triton.jit
def unchanged_code(code, source, at, PACKED: tl.constexpr):
    return code


@triton.jit
def decode_16_bit_scales(words, groups, PACKED: tl.constexpr):
    return half_of_row(words)


@triton.jit
def write_16_bit_scales(address, source, at, chunk, written, PACKED: tl.constexpr):
    """Writes the scales and any zero points.

    A scale becomes NaN where the weights would otherwise be silently wrong. That is under
    act-order, or if the dtype has no zero points and the checkpoint's differs from its middle code.
    For a checkpoint without `zeros`, `read_scale` returns the middle code, so that always passes.
    """
    TYPE: tl.constexpr = pairs.half_type(PACKED.scale_type)
    cols = chunk.left + tl.arange(0, CHUNK_K)
    ordered = checkpoints.in_order(source, at.expert, chunk.first_col + cols, cols < chunk.k)
    scale, zero, offset = checkpoints.read_scale(source, at, PACKED)
    middle = checkpoints.middle_code(source, PACKED)
    if PACKED.zero_points == "none":
        scale = tl.where(zero == middle, scale, float("nan"))
    else:
        if PACKED.zero_points == "float":
            # The stored offset is the weight of the middle code. The layout's description says why.
            zero = offset + (middle - zero) * scale
            if checkpoints.is_gguf_with_offsets(source, PACKED):
                scale, zero = offset_rounding.best_scale_and_offset(
                    source, at, chunk, scale, zero, TYPE, PACKED
                )
        else:  # the zero point moves along with the codes, whose middle becomes the format's
            zero += PACKED.middle_code - middle
        tl.store(as_pointer(address + 4, TYPE), tl.where(at.mask, zero, 0.0).to(TYPE), written)
    scale = tl.where(at.mask, scale * tl.where(ordered, 1.0, float("nan")), 0.0)
    tl.store(as_pointer(address, TYPE), scale.to(TYPE), written)


class TritonFunctions(NamedTuple):
    """A weight format's `triton.jit` functions. The defaults suit a format with 16-bit scales.

    `PACKED` is the format's `PackedFacts`. `source` and `at` are a `checkpoints.Source` and a
    `checkpoints.Place`, which say where in the checkpoint the weights come from.
    """

    # (planes, zeros, PACKED) returns pairs of `mma_type`: the codes' unscaled values, less any
    # integer zero points. `planes` has the fragments' words in each plane, shifted so that each
    # fragment's bits are the lowest of both halves. `zeros` has a zero point in both halves.
    decode_codes: Any
    # (words, groups, PACKED) returns pairs with a row's scale in both halves. `words` are the ones
    # that have the scales, and `groups` are the groups' numbers, modulo 2.
    decode_scales: Any = decode_16_bit_scales
    # (code, source, at, PACKED) returns the bits to store for a code that `checkpoints.read_code`
    # gave.
    stored_code: Any = unchanged_code
    # (address, source, at, chunk, written, PACKED) stores the scale of each `at` at its `address`,
    # where `written` is true. `chunk` is the packer's `Chunk`.
    write_scales: Any = write_16_bit_scales
    # (source, expert) returns the fp32 for a panel's header, if the format `has_row_scales`.
    row_scale: Any = checkpoints.read_global_scale
