"""The Triton code of NVFP4, which ir/weight_formats/nvfp4.py describes."""

import triton
import triton.language as tl

from aotgemm.ir.weight_formats.nvfp4 import E5M3_BIAS, ROW_SCALE_FACTOR, SCALE_WIDENING
from aotgemm.kernels.triton_support import checkpoints
from aotgemm.kernels.triton_support.weight_formats import base, e2m1

_E5M3_BIAS = tl.constexpr(E5M3_BIAS)
_ROW_SCALE_FACTOR = tl.constexpr(ROW_SCALE_FACTOR)


@triton.constexpr_function
def _left(dtype):
    return SCALE_WIDENING[dtype].left


@triton.constexpr_function
def _top_bits(dtype):
    return SCALE_WIDENING[dtype].top_bits


@triton.jit
def stored_code(code, source, at, PACKED: tl.constexpr):
    """A stored scale has no sign and cannot be 0, so the codes have to express both."""
    scale = checkpoints.read_e4m3_scale(source, at, PACKED)
    return tl.where(scale == 0, 0, tl.where(scale < 0, code ^ 8, code))


@triton.jit
def write_scales(address, source, at, chunk, written, PACKED: tl.constexpr):
    """An e5m3 is an fp32's exponent, with another bias, and its top three bits of mantissa."""
    magnitude = tl.abs(checkpoints.read_e4m3_scale(source, at, PACKED))
    byte = (magnitude.to(tl.int32, bitcast=True) >> 20) - ((127 - _E5M3_BIAS) << 3)
    is_nan = magnitude != magnitude
    tl.store(address, tl.where(is_nan, 0xFF, tl.maximum(byte, 0)).to(tl.int8), written)


@triton.jit
def row_scale(source, expert):
    return checkpoints.read_global_scale(source, expert) * _ROW_SCALE_FACTOR


@triton.jit
def decode_scales(words, groups, PACKED: tl.constexpr):
    DTYPE: tl.constexpr = PACKED.mma_type
    return e2m1.decode_byte_scales(words, groups, _left(DTYPE), _top_bits(DTYPE))


FUNCTIONS = base.TritonFunctions(
    e2m1.decode_codes, decode_scales, stored_code, write_scales, row_scale
)
