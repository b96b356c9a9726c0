"""Reads packed weights, and rounds each to A's type as the Hopper kernel does."""

import triton
import triton.language as tl

from aotgemm.kernels.common.elements import widen
from aotgemm.kernels.common.packed import (
    E5M3_BIAS,
    NVFP4_FACTOR,
    PANEL_ROWS,
    as_pointer,
    bit_place,
    fragment_offset,
    half_type,
    panel_of,
    scale_offset,
)


@triton.jit
def _code(words, PAIR: tl.constexpr, SECOND: tl.constexpr, PACKED: tl.constexpr):
    """`words` are a fragment's first and last, which are one for 4-bit codes."""
    if PACKED.bits == 8:
        return words[PAIR // 2] >> (PAIR % 2 * 16 + SECOND * 8) & 0xFF
    elif PACKED.codes == "int4":
        return words[0] >> bit_place(PAIR, SECOND, 0, PACKED) & 0xF
    else:
        code = tl.zeros_like(words[0])
        for bit in tl.static_range(4):
            code |= (words[0] >> bit_place(PAIR, SECOND, bit, PACKED) & 1) << bit
        return code


@triton.jit
def _value(code, PACKED: tl.constexpr):
    if PACKED.codes == "int4":
        return code.to(tl.float32)
    elif PACKED.codes == "int8":
        return code.to(tl.int8).to(tl.float32)
    elif PACKED.codes == "e4m3":
        return widen(code.to(tl.uint8), "e4m3").to(tl.float32)
    else:  # e2m1, at the low end of fp16's range
        bits = ((code & 8) << 12 | (code & 7) << 9).to(tl.uint16)
        return bits.to(tl.float16, bitcast=True).to(tl.float32) * 2.0**14


@triton.jit
def _row(words, panel, row, col, LOWER: tl.constexpr, PACKED: tl.constexpr):
    """A fragment's four weights in one of its rows. Two new axes: 8 columns on, and 1 column on."""
    HALF: tl.constexpr = half_type(PACKED.scale_type)
    first = tl.join(_code(words, LOWER, 0, PACKED), _code(words, LOWER + 2, 0, PACKED))
    second = tl.join(_code(words, LOWER, 1, PACKED), _code(words, LOWER + 2, 1, PACKED))
    values = _value(tl.join(first, second), PACKED)
    address = panel + scale_offset(row + 8 * LOWER, col, PACKED)
    if PACKED.scales == "half":
        scale = tl.load(as_pointer(address, HALF)).to(tl.float32)
    elif PACKED.scales == "e8m0":
        scale = ((tl.load(address).to(tl.int32) & 0xFF) << 23).to(tl.float32, bitcast=True)
    else:
        byte = tl.load(address).to(tl.int32) & 0xFF
        scale = (byte + ((127 - E5M3_BIAS) << 3) << 20).to(tl.float32, bitcast=True)
        scale = tl.where(byte == 0xFF, float("nan"), scale / NVFP4_FACTOR)
    scale = scale[:, :, :, :, None, None]
    if PACKED.zero_points == "none":
        weights = (values - 8 if PACKED.codes == "int4" else values) * scale
    else:
        zero = tl.load(as_pointer(address + 4, HALF)).to(tl.float32)[:, :, :, :, None, None]
        weights = (
            values * scale + zero if PACKED.zero_points == "float" else (values - zero) * scale
        )
    return weights.to(HALF)


@triton.jit
def weights(
    operand, first_row, start, n, k, N: tl.constexpr, K: tl.constexpr, PACKED: tl.constexpr
):
    """A tile of K by N. Past the matrix's end it repeats the last 16 rows or columns."""
    strip = tl.minimum(first_row + 16 * tl.arange(0, N // 16), (n - 1) // 16 * 16)
    row = strip[:, None, None, None] + tl.arange(0, 8)[None, :, None, None]
    sixteen = tl.minimum(start + 16 * tl.arange(0, K // 16), (k - 1) // 16 * 16)
    col = sixteen[None, None, :, None] + 2 * tl.arange(0, 4)[None, None, None, :]
    panel = panel_of(operand[0], operand[1], row)
    at = as_pointer(panel + fragment_offset(row, col, PACKED), tl.int32)
    words = tl.load(at), tl.load(at + PACKED.bits // 8)
    rows = tl.join(_row(words, panel, row, col, 0, PACKED), _row(words, panel, row, col, 1, PACKED))
    return rows.permute(2, 4, 3, 5, 0, 6, 1).reshape(K, N)


@triton.jit
def row_scales(operand, rows, n, k):
    """NVFP4's second scales, which apply to the sums."""
    pointers = as_pointer(panel_of(operand[0], operand[1], rows), tl.float32) + rows % PANEL_ROWS
    return tl.load(pointers, rows < tl.where(k > 0, n, 0), 0.0)
