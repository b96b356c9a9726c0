"""The Triton code of int4 for e4m3 activations, which ir/weight_formats/int4_fp8.py describes."""

import triton
import triton.language as tl

from aotgemm.ir.weight_formats import fp8, int4_fp8
from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.elements import e4m3_bits
from aotgemm.kernels.triton_support.packed import as_pointer
from aotgemm.kernels.triton_support.weight_formats import base
from aotgemm.kernels.triton_support.weight_formats.fp8 import Fp8Functions, along_rows

_VALUES = tl.constexpr(int4_fp8.VALUES)
_LARGEST_RELATIVE_SCALE = tl.constexpr(int4_fp8.LARGEST_RELATIVE_SCALE)
_TABLE_FLAGS = tl.constexpr(pairs.word(int4_fp8.TABLE_FLAGS))
_COPIES_OF_FIRST_SIGN = tl.constexpr(int4_fp8.COPIES_OF_FIRST_SIGN)
_ZEROES_ENTRY_11 = tl.constexpr(pairs.word(int4_fp8.ZEROES_ENTRY_11))
_MAGNITUDE_BITS = tl.constexpr(int4_fp8.MAGNITUDE_BITS)
_SMALL_FACTORS = tl.constexpr(int4_fp8.SMALL_FACTORS)
_LARGE_FACTORS = tl.constexpr(int4_fp8.LARGE_FACTORS)
_SIGN_BITS = tl.constexpr(pairs.word(fp8.SIGN_BITS))

_GROUPS_AT_ONCE = tl.constexpr(16)


@triton.jit
def row_scales(source, row_starts, k, PACKED: tl.constexpr):
    """A row's scale becomes NaN where its weights would otherwise be silently wrong. That is under
    act-order, or if it has a zero point other than the middle code, or a scale that is not finite.
    """
    COLS_AT_ONCE: tl.constexpr = _GROUPS_AT_ONCE * PACKED.group
    first_col = tl.max(row_starts.col)  # it is the same in every row
    largest = tl.zeros((16, 1), tl.float32)
    for left in range(0, k, COLS_AT_ONCE):
        at = along_rows(row_starts, left + tl.arange(0, _GROUPS_AT_ONCE) * PACKED.group, k)
        scale, zero, _ = checkpoints.read_scale(source, at, PACKED)
        cols = left + tl.arange(0, COLS_AT_ONCE)
        ordered = checkpoints.in_order(source, at.expert, first_col + cols, cols < k)
        # A maximum would drop a NaN, so infinity marks a wrong group until the end.
        is_valid = ordered & (zero == PACKED.middle_code) & (scale == scale)
        magnitude = tl.where(at.mask, tl.where(is_valid, tl.abs(scale), float("inf")), 0.0)
        largest = tl.maximum(largest, tl.max(magnitude, 1, keep_dims=True))
    return tl.where(largest == float("inf"), float("nan"), largest * (1 / _LARGEST_RELATIVE_SCALE))


@triton.jit
def stored_code(code, source, at, row_scales, PACKED: tl.constexpr):
    value = code - PACKED.middle_code
    stored = tl.zeros_like(code)
    for index in tl.static_range(1, 16):
        stored = tl.where(value == _VALUES[index], index, stored)
    return stored


@triton.jit
def write_scales(address, source, at, row_scales, written, PACKED: tl.constexpr):
    scale, _, _ = checkpoints.read_scale(source, at, PACKED)
    has_scale = at.mask & (row_scales > 0)  # a row whose scale is 0 or NaN needs no others
    relative = tl.div_rn(tl.where(has_scale, scale, 0.0), tl.where(has_scale, row_scales, 1.0))
    # This rounds to 8 significant bits, with ties to even.
    bits = relative.to(tl.int32, bitcast=True)
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).to(tl.float32, bitcast=True)
    tl.store(as_pointer(address, tl.float16), rounded.to(tl.float16), written)


@triton.jit
def _four_multiples(scale, FACTORS: tl.constexpr, HAS_FP8: tl.constexpr):
    """Returns a word with four e4m3: the pair `scale` times each of the two pairs in FACTORS."""
    first = pairs.multiply(scale, FACTORS[0], "fp16")
    second = pairs.multiply(scale, FACTORS[1], "fp16")
    if HAS_FP8:
        return pairs.to_e4m3(first, second)
    else:
        return pairs.pick_bytes(_two_e4m3(first), _two_e4m3(second), 0x5410)


@triton.jit
def _two_e4m3(pair):
    """Rounds a pair of fp16 with no FP8 instruction. The results are the word's two low bytes."""
    low = e4m3_bits(pairs.half(pair, 0, "fp16").to(tl.float32))
    high = e4m3_bits(pairs.half(pair, 1, "fp16").to(tl.float32))
    return pairs.pick_bytes(low, high, 0x40)


@triton.jit
def look_up(words, scale_words, groups, HAS_FP8: tl.constexpr):
    row = base.index_along(base.ROW_AXIS)
    scale = base.half_of_row(scale_words)
    small = _four_multiples(scale, _SMALL_FACTORS, HAS_FP8)
    large = _four_multiples(scale, _LARGE_FACTORS, HAS_FP8)
    ones_if_negative = pairs.pick_bytes(large, 0, _COPIES_OF_FIRST_SIGN)

    indexes = words >> (16 * row)
    from_low_table = pairs.pick_bytes(small, small ^ _SIGN_BITS, indexes)
    from_high_table = pairs.pick_bytes(
        (large & _ZEROES_ENTRY_11) ^ ones_if_negative,
        large ^ ones_if_negative ^ _MAGNITUDE_BITS,
        indexes ^ _TABLE_FLAGS,
    )
    return from_low_table ^ from_high_table


FUNCTIONS = Fp8Functions(look_up, row_scales, stored_code, write_scales)
