"""The Triton code of MXFP4 for e4m3 activations, which ir/weight_formats/mxfp4_fp8.py describes."""

import triton
import triton.language as tl

from aotgemm.ir.weight_formats import fp8, mxfp4_fp8
from aotgemm.ir.weight_formats.e2m1 import MAGNITUDES
from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.weight_formats import base
from aotgemm.kernels.triton_support.weight_formats.fp8 import Fp8Functions, along_rows

_MAGNITUDES = tl.constexpr(MAGNITUDES)
_LARGEST_EXPONENT = tl.constexpr(mxfp4_fp8.LARGEST_EXPONENT)
_LEAST_EXPONENT = tl.constexpr(mxfp4_fp8.LEAST_EXPONENT)
_ROW_SCALE_POWER = tl.constexpr(mxfp4_fp8.ROW_SCALE_POWER)
_INDEX_BITS = tl.constexpr(mxfp4_fp8.INDEX_BITS)
_TABLE_WORDS = tl.constexpr(mxfp4_fp8.TABLE_WORDS)
_SIGN_BITS = tl.constexpr(pairs.word(fp8.SIGN_BITS))

_NAN_BYTE = tl.constexpr(255)
_COLS_AT_ONCE = tl.constexpr(128)


@triton.jit
def row_scales(source, row_starts, k, PACKED: tl.constexpr):
    """A scale's byte is the biased exponent of an fp32. Only weights that are not 0 count."""
    # The search starts from the least byte that gives the row a normal fp32 as its scale.
    largest = tl.full((16, _COLS_AT_ONCE), _ROW_SCALE_POWER + 1, tl.int32)
    for left in range(0, k, _COLS_AT_ONCE):
        at = along_rows(row_starts, left + tl.arange(0, _COLS_AT_ONCE), k)
        counts = at.mask & ((checkpoints.read_code(source, at, PACKED) & 7) != 0)
        byte = checkpoints.read_scale_byte(source, at, PACKED)
        largest = tl.maximum(largest, tl.where(counts, byte, 0))
    in_row = tl.max(largest, 1, keep_dims=True)
    scale = ((in_row - _ROW_SCALE_POWER) << 23).to(tl.float32, bitcast=True)
    return tl.where(in_row == _NAN_BYTE, float("nan"), scale)


@triton.jit
def _exact_exponent(source, at, row_scales, PACKED: tl.constexpr):
    """Returns the relative scale that would keep a group exact. It may be out of range."""
    largest_byte = ((row_scales.to(tl.int32, bitcast=True) >> 23) & 0xFF) + _ROW_SCALE_POWER
    return checkpoints.read_scale_byte(source, at, PACKED) - largest_byte + _LARGEST_EXPONENT


@triton.jit
def stored_code(code, source, at, row_scales, PACKED: tl.constexpr):
    """A group whose scale has to be raised gets the nearest codes for that, with ties to even."""
    missing_powers = _LEAST_EXPONENT - _exact_exponent(source, at, row_scales, PACKED)
    # Five halvings already round every code to 0. The limit of 8 only keeps the exponent of the
    # fp32 factor below in range.
    halvings = tl.minimum(tl.maximum(missing_powers, 0), 8)
    magnitude = tl.zeros(code.shape, tl.float32)
    for index in tl.static_range(1, 8):
        magnitude = tl.where((code & 7) == index, _MAGNITUDES[index], magnitude)
    wanted = magnitude * ((127 - halvings) << 23).to(tl.float32, bitcast=True)

    stored = code & 8  # the sign
    for index in tl.static_range(1, 8):
        midpoint = (_MAGNITUDES[index - 1] + _MAGNITUDES[index]) / 2
        stored += (wanted >= midpoint if index % 2 == 0 else wanted > midpoint).to(tl.int32)
    return stored


@triton.jit
def write_scales(address, source, at, row_scales, written, PACKED: tl.constexpr):
    exponent = _exact_exponent(source, at, row_scales, PACKED)
    in_range = tl.minimum(tl.maximum(exponent, _LEAST_EXPONENT), _LARGEST_EXPONENT)
    tl.store(address, tl.where(at.mask, in_range, 0).to(tl.int8), written)


@triton.jit
def look_up(words, scale_words, groups, HAS_FP8: tl.constexpr):
    row = base.index_along(base.ROW_AXIS)
    exponent = (scale_words >> base.with_all_axes((groups % 2) * 8) >> (16 * row)) & 0xFF
    low_entries = exponent * _TABLE_WORDS[0][0] + _TABLE_WORDS[0][1]
    high_entries = exponent * _TABLE_WORDS[1][0] + _TABLE_WORDS[1][1]
    magnitudes = pairs.pick_bytes(low_entries, high_entries, (words & _INDEX_BITS) >> (16 * row))
    return ((words << (4 * row)) & _SIGN_BITS) | magnitudes


FUNCTIONS = Fp8Functions(look_up, row_scales, stored_code, write_scales)
