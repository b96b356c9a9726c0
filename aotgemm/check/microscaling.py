"""This is the reference for the microscaled types, which ir/microscaling.py describes.

It works on a matrix's *codes* and *scales* as arrays with a byte for each, so a 4-bit code has a
byte to itself. `in_bytes` and `in_words` give the forms that they have in memory.

The quantizing is all in fp32, in the order of the libraries that docs/microscaling.md names.
"""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from aotgemm.check.intervals import Array, Bounded
from aotgemm.ir.microscaling import SCALES_IN_WORD, Microscaling

Bytes = NDArray[np.uint8]

POISON = 0xFF  # as a scale of either type, this is NaN
LARGEST_CODE = {"e2m1": 6.0, "e4m3": 448.0}

_NUMPY_TYPES: dict[str, Any] = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}
# These are the bytes of some scales.
_E4M3_ONE = 0x38
_E4M3_LEAST = 0x01  # 2^-9
_E8M0_NAN = 0xFF

_E8M0_BIAS = 127


def decoded(data: Bytes, type_name: str) -> Array:
    """Returns the values of codes or scales of the type e2m1, e4m3 or e8m0."""
    return np.asarray(data.view(_NUMPY_TYPES[type_name]), np.float64)


def encoded(values: NDArray[Any], type_name: str) -> Bytes:
    """Rounds to the nearest value of such a type. e2m1 and e4m3 saturate."""
    if largest := LARGEST_CODE.get(type_name):
        values = values.clip(-largest, largest)
    return np.asarray(values.astype(_NUMPY_TYPES[type_name]).view(np.uint8))


def for_each_column(by_block: NDArray[Any], columns: int, kind: Microscaling) -> NDArray[Any]:
    return by_block.repeat(kind.block, axis=1)[:, :columns]


def largest_in_blocks(values: NDArray[Any], kind: Microscaling) -> NDArray[Any]:
    """Returns the maximum of each block of values that are not negative."""
    rows, columns = values.shape
    padded = np.pad(values, ((0, 0), (0, -columns % kind.block)))
    blocks = padded.reshape(rows, padded.shape[1] // kind.block, kind.block)
    return np.asarray(blocks.max(axis=2))


def dequantized(codes: Bytes, scales: Bytes, kind: Microscaling) -> Array:
    """Returns each code times its block's scale, without any global scale."""
    scale_values = for_each_column(decoded(scales, kind.scale_type), codes.shape[1], kind)
    return np.asarray(decoded(codes, kind.code_type) * scale_values)


# The forms in memory.


def in_bytes(codes: Bytes, kind: Microscaling) -> NDArray[np.int8]:
    """A last half of a byte that has no code gets poison."""
    if kind.codes_in_byte == 2:
        codes = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)), constant_values=POISON & 0xF)
        codes = np.asarray(codes[:, 0::2] | codes[:, 1::2] << 4)
    return codes.view(np.int8)


def from_bytes(data: NDArray[Any], columns: int, kind: Microscaling) -> Bytes:
    codes = data.astype(np.int64).astype(np.uint8)
    if kind.codes_in_byte == 2:
        codes = np.stack([codes & 0xF, codes >> 4], axis=2).reshape(len(codes), 2 * codes.shape[1])
    return codes[:, :columns]


def in_words(scales: Bytes) -> NDArray[np.int32]:
    """The bytes of a last word that have no block get poison."""
    padding = -scales.shape[1] % SCALES_IN_WORD
    padded = np.pad(scales, ((0, 0), (0, padding)), constant_values=POISON)
    return np.ascontiguousarray(padded).view(np.int32)


def from_words(words: NDArray[Any]) -> Bytes:
    """Returns all the words' bytes, including any past the last block."""
    return np.ascontiguousarray(words.astype(np.int64).astype(np.uint32)).view(np.uint8)


# Quantizing.


@np.errstate(all="ignore")
def scales_for(largest: NDArray[Any], kind: Microscaling, global_scale: float) -> Bytes:
    """Returns the scale of each block, given its largest magnitude."""
    largest = largest.astype(np.float32)
    if kind.name == "nvfp4":
        ratio = _nvfp4_ratio(largest, global_scale)
        scale = np.where(ratio == 0, 1, np.maximum(ratio, 2.0**-9))
        return encoded(np.abs(scale), "e4m3")  # a NaN may have had a sign

    # `largest` is fraction * 2^exponent, with a fraction from 1 to 2.
    half_fraction, exponent = np.frexp(largest)
    fraction, exponent = 2 * half_fraction, exponent - 1
    if kind.name == "mxfp4":
        exponent = exponent + (fraction >= 1.75)
        scales = exponent - 2 + _E8M0_BIAS
        scales[np.isinf(largest) | (exponent > 127)] = _E8M0_NAN
    else:
        scales = exponent + (fraction > 1.75) - 8 + _E8M0_BIAS
        scales[np.isinf(largest)] = 254
    scales[largest == 0] = 0
    scales[np.isnan(largest)] = _E8M0_NAN
    return np.asarray(scales.clip(0).astype(np.uint8))


def _nvfp4_ratio(largest: NDArray[Any], global_scale: float) -> NDArray[np.float32]:
    return largest.astype(np.float32) / (np.float32(6) * np.float32(global_scale))


@np.errstate(all="ignore")
def codes_for(
    values: NDArray[Any], scales: Bytes, kind: Microscaling, global_scale: float
) -> Bytes:
    """Returns the codes of these values, for these scales of their blocks."""
    divisors = decoded(scales, kind.scale_type).astype(np.float32) * np.float32(global_scale)
    if kind.name == "mxfp8":
        divisors[scales == 0] = np.inf  # such a block becomes zeros
    quotients = values.astype(np.float32) / for_each_column(divisors, values.shape[1], kind)
    if kind.code_type == "e2m1":
        quotients = quotients + np.float32(0)  # the quotient -0 gives the code of +0
    return encoded(quotients, kind.code_type)


# Checking what a kernel has written.


@np.errstate(all="ignore")
def quantizing_fault(
    codes: Bytes | None, scales: Bytes, x: Bounded, kind: Microscaling, global_scale: float
) -> str | None:
    """Says what is wrong with the codes and scales that a kernel made of values within `x`.

    A small error in a block's largest value may change its scale, and so all of its codes. So the
    scales are checked first, and the codes are then checked for the scales that the kernel chose.
    """
    columns = x.value.shape[1]
    blocks = -(-columns // kind.block)
    if (scales[:, blocks:] != POISON).any():
        return "has bytes written past the last block's scale"
    scales = scales[:, :blocks]
    scale_values = decoded(scales, kind.scale_type)
    if wrong := np.argwhere(~_are_right_scales(scales, x, kind, global_scale)).tolist():
        row, block = wrong[0]
        return f"has {len(wrong)} wrong scales; {wrong[0]} is {scale_values[row, block]:g}"
    if codes is None:
        return None

    got = decoded(codes, kind.code_type)
    low, high = (
        decoded(codes_for(end, scales, kind, global_scale), kind.code_type)
        for end in (x.low, x.high)
    )
    is_right = (low <= got) & (got <= high)
    is_right |= for_each_column(np.isnan(scale_values), columns, kind)  # any code gives NaN then
    if wrong := np.argwhere(~is_right).tolist():
        row, col = wrong[0]
        wanted = f"{low[row, col]:g} to {high[row, col]:g}"
        return f"has {len(wrong)} wrong codes; {wrong[0]} is {got[row, col]:g}, not {wanted}"
    return None


def _are_right_scales(
    scales: Bytes, x: Bounded, kind: Microscaling, global_scale: float
) -> NDArray[np.bool_]:
    """A scale grows with its block's largest magnitude, so the bounds of that give its own."""
    includes_zero = (x.low <= 0) & (x.high >= 0)
    least = np.where(includes_zero, 0, np.minimum(np.abs(x.low), np.abs(x.high)))
    least = largest_in_blocks(least, kind)
    most = largest_in_blocks(np.maximum(np.abs(x.low), np.abs(x.high)), kind)
    low, high = scales_for(least, kind, global_scale), scales_for(most, kind, global_scale)

    if kind.name == "nvfp4":
        # The exception is a block of zeros, whose scale is 1 and not the least one.
        may_be_zeros = _nvfp4_ratio(least, global_scale) == 0
        low = np.where(may_be_zeros & (_nvfp4_ratio(most, global_scale) != 0), _E4M3_LEAST, low)
        is_right = (low <= scales) & (scales <= high) | may_be_zeros & (scales == _E4M3_ONE)
    else:
        is_right = (low <= scales) & (scales <= high)
    may_be_nan = largest_in_blocks(x.may_be_nan, kind)
    nan = scales_for(np.full((1, 1), np.nan), kind, global_scale)
    return np.asarray(is_right | may_be_nan & (scales == nan))
