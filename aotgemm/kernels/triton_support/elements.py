"""Converts between element types.

On a GPU without fp8, Triton has no fp8 types. The kernel then gets fp8 elements as uint8, and
converts them with integer arithmetic.
"""

import triton
import triton.language as tl


@triton.jit
def widen(x, DTYPE: tl.constexpr):
    """Converts fp8 to fp16, which holds it exactly. Other types stay as they are."""
    if x.dtype == tl.uint8:
        bits = x.to(tl.uint16) << 8
        if DTYPE == "e5m2":  # which is the upper byte of an fp16
            x = bits.to(tl.float16, bitcast=True)
        else:
            # e4m3's exponent has one bit less than fp16's, so it moves down by one. Its bias is
            # less by 8, which the factor makes up for. A NaN's bits are a NaN in fp16 as they are.
            is_nan = bits & 0x7F00 == 0x7F00
            moved = tl.where(is_nan, bits, (bits & 0x8000) | ((bits & 0x7F00) >> 1))
            x = moved.to(tl.float16, bitcast=True) * 256
    elif x.dtype.is_fp8():
        x = x.to(tl.float16)
    return x


@triton.jit
def nearest_tf32(x):
    """Rounds fp32 to tf32, with ties away from zero."""
    bits = (x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    # The carry would turn some NaNs into numbers.
    return tl.where(x != x, x, bits.to(tl.float32, bitcast=True))


@triton.jit
def _fp8_byte(x, MANTISSA: tl.constexpr, BIAS: tl.constexpr, LARGEST: tl.constexpr):
    """Rounds fp32 to the nearest fp8, with ties to even and with saturation."""
    magnitude = tl.minimum(tl.abs(x), LARGEST)
    bits = magnitude.to(tl.int32, bitcast=True) - ((127 - BIAS) << 23)  # with fp8's bias
    dropped = 23 - MANTISSA
    normal = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
    # In this sum, fp32's last bit is worth as much as the least subnormal.
    subnormal = (magnitude + 2.0 ** (24 - BIAS - MANTISSA)).to(tl.int32, bitcast=True) & 0xFF
    byte = tl.where(x != x, 0x7F, tl.where(magnitude < 2.0 ** (1 - BIAS), subnormal, normal))
    sign = x.to(tl.int32, bitcast=True) >> 24 & 0x80
    return (byte | sign).to(tl.uint8)


@triton.jit
def e4m3_bits(x):
    """Rounds fp32 to the nearest e4m3 with no FP8 instruction, and returns its byte as an int32."""
    return _fp8_byte(x, MANTISSA=3, BIAS=7, LARGEST=448.0).to(tl.int32)


@triton.jit
def e2m1_bits(x):
    """Rounds fp32 to the nearest e2m1, with ties to even and with saturation. It has no NaN."""
    magnitude = _fp8_byte(x, MANTISSA=1, BIAS=1, LARGEST=6.0).to(tl.int32) & 7
    return tl.where(x < 0, magnitude | 8, magnitude)


@triton.jit
def _nearest_integer(x):
    """Rounds fp32 to a whole number, which stays in fp32. A NaN becomes 0."""
    shift = tl.where(x < 0, -(2.0**23), 2.0**23)  # from there on, fp32 has only integers
    return tl.where(x != x, 0.0, tl.where(tl.abs(x) < 2.0**23, x + shift - shift, x))


@triton.jit
def _int32_from_fp64(x):
    """Rounds to the nearest int32, with saturation. A NaN becomes 0."""
    largest = tl.full((1, 1), 2**31 - 1, tl.float64)
    clamped = tl.minimum(tl.maximum(tl.where(x != x, 0.0, x), -largest - 1), largest)
    return (clamped + 1.5 * 2**52 - 1.5 * 2**52).to(
        tl.int32
    )  # from 2^52 on, fp64 has only integers


@triton.jit
def narrow(x, pointers, DTYPE: tl.constexpr):
    """Rounds to the nearest value that `pointers` can store. Integers and fp8 saturate."""
    STORED: tl.constexpr = pointers.dtype.element_ty
    if x.dtype == STORED:
        return x
    elif x.dtype == tl.float64:
        return _int32_from_fp64(x)
    elif tl.uint8 == STORED:
        if DTYPE == "e4m3":
            return _fp8_byte(x, MANTISSA=3, BIAS=7, LARGEST=448.0)
        else:
            return _fp8_byte(x, MANTISSA=2, BIAS=15, LARGEST=57344.0)
    elif tl.int8 == STORED:
        return tl.minimum(tl.maximum(_nearest_integer(x), -128.0), 127.0).to(tl.int8)
    elif tl.int32 == STORED:
        # The largest fp32 that fits an int32 is 2^31 - 128.
        clamped = tl.minimum(tl.maximum(_nearest_integer(x), -(2.0**31)), 2.0**31 - 128)
        return tl.where(x >= 2.0**31, 2**31 - 1, clamped.to(tl.int32))
    else:
        return x.to(STORED)
