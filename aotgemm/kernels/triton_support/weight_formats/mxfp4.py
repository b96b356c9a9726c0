"""The Triton code of MXFP4, which ir/weight_formats/mxfp4.py describes."""

import triton
import triton.language as tl

from aotgemm.ir.weight_formats.e2m1 import MAGNITUDES
from aotgemm.ir.weight_formats.mxfp4 import CODE_FACTOR
from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.packed import as_pointer
from aotgemm.kernels.triton_support.weight_formats import base, e2m1

_MAGNITUDES = tl.constexpr(MAGNITUDES)


@triton.constexpr_function
def _code_factor(dtype):
    return CODE_FACTOR[dtype]


@triton.jit
def _power_of_two(scale_byte):
    """Returns a scale as fp32. The bytes 0 and 255 give zero and infinity."""
    return (scale_byte << 23).to(tl.float32, bitcast=True)


@triton.jit
def _scale_for_fp16(scale_byte):
    """Returns the nearest power of two that fp16 holds. Infinity stays infinity."""
    scale = _power_of_two(scale_byte)
    return tl.where(scale_byte == 255, scale, tl.minimum(tl.maximum(scale, 2.0**-24), 2.0**15))


@triton.jit
def _code_for_fp16(code, scale_byte):
    """A weight can fit fp16 though its scale does not, as 4 * 2^-25 and 0.5 * 2^16 do. This is the
    code that gives the weight, rounded to fp16, with the scale of `_scale_for_fp16`."""
    magnitude = tl.zeros(code.shape, tl.float32)
    for index in tl.static_range(1, 8):
        magnitude = tl.where(code & 7 == index, _MAGNITUDES[index], magnitude)
    weight = (magnitude * _power_of_two(scale_byte)).to(tl.float16).to(tl.float32)
    scale = _scale_for_fp16(scale_byte)
    new_code = code & 8  # the sign
    for index in tl.static_range(1, 8):
        new_code += (weight >= _MAGNITUDES[index] * scale).to(tl.int32)
    return tl.where(scale_byte == 255, code, new_code)


@triton.jit
def stored_code(code, source, at, PACKED: tl.constexpr):
    if PACKED.scale_bytes == 2:
        code = _code_for_fp16(code, checkpoints.read_scale_byte(source, at, PACKED))
    return code


@triton.jit
def write_scales(address, source, at, chunk, written, PACKED: tl.constexpr):
    byte = checkpoints.read_scale_byte(source, at, PACKED)
    if PACKED.scale_bytes == 1:
        tl.store(address, byte.to(tl.int8), written)
    else:
        scale = _scale_for_fp16(byte)
        tl.store(as_pointer(address, tl.float16), scale.to(tl.float16), written)


@triton.jit
def decode_codes(planes, zeros, PACKED: tl.constexpr):
    too_small = e2m1.decode_codes(planes, zeros, PACKED)
    return pairs.multiply(too_small, pairs.twice(_code_factor(PACKED.mma_type)), PACKED.mma_type)


@triton.jit
def decode_scales(words, groups, PACKED: tl.constexpr):
    if PACKED.scale_bytes == 1:
        return e2m1.decode_byte_scales(words, groups, LEFT=7, TOP_BITS=0)
    else:
        return base.decode_16_bit_scales(words, groups, PACKED)


FUNCTIONS = base.TritonFunctions(decode_codes, decode_scales, stored_code, write_scales)
