"""Quantizes values to a microscaled type, for the quantizer and for the step `quantize`.

ir/microscaling.py describes the types, and TYPE is one of its `Microscaling`s. Each type follows
the arithmetic of a public library, so that it gives the same bytes. docs/microscaling.md has the
formulas, and check/microscaling.py is the reference.

Blackwell has instructions for these roundings. They are not used, so that the code which an H100
can check is the code that every GPU runs.
"""

import triton
import triton.language as tl

from aotgemm.ir import microscaling
from aotgemm.kernels.triton_support.elements import e2m1_bits, e4m3_bits, widen
from aotgemm.kernels.triton_support.operands import addresses, as_multiple_of, present
from aotgemm.kernels.triton_support.packed import as_pointer
from aotgemm.kernels.triton_support.reductions import maximum_with_nan

SCALES_IN_WORD = tl.constexpr(microscaling.SCALES_IN_WORD)

# These describe the bits of an fp32.
_MANTISSA_BITS = tl.constexpr(23)
_QUARTER = tl.constexpr(0x20_0000)  # adding it raises the mantissa by 0.25
_INFINITY = tl.constexpr(0x7F80_0000)
_2_TO_MINUS_127 = tl.constexpr(0x40_0000)

_E8M0_NAN = tl.constexpr(255)


@triton.jit
def _scale_addresses(scales, rows, blocks):
    """Returns pointers to the bytes of an operand of scales, whose strides count words."""
    words = (blocks // SCALES_IN_WORD).to(tl.int64)
    word_offsets = rows.to(tl.int64) * scales.row_stride + words * scales.col_stride
    return as_pointer(scales.pointer, tl.uint8) + (
        word_offsets * SCALES_IN_WORD + blocks % SCALES_IN_WORD
    )


@triton.jit
def _nvfp4(blocks, largest, global_scale):
    """Returns the scales' bytes and the codes, as NVIDIA's Model Optimizer computes them."""
    scale = tl.div_rn(largest, 6.0 * global_scale)
    scale = tl.where(scale == 0, 1.0, maximum_with_nan(scale, 2.0**-9))
    scale_bits = e4m3_bits(scale) & 0x7F  # a NaN may have had a sign
    divisor = widen(scale_bits.to(tl.uint8), "e4m3").to(tl.float32) * global_scale
    return scale_bits, e2m1_bits(tl.div_rn(blocks, divisor))


@triton.jit
def _reciprocal_of_e8m0(scale_bits):
    """Returns 2^(127 - bits). For bits of 254, that is a subnormal."""
    reciprocal_bits = tl.maximum((254 - scale_bits) << _MANTISSA_BITS, _2_TO_MINUS_127)
    return reciprocal_bits.to(tl.float32, bitcast=True)


@triton.jit
def _bits_of_magnitude(x):
    """A NaN gets the bits of infinity, so that adding to its mantissa cannot reach the sign."""
    return tl.minimum(x.to(tl.int32, bitcast=True) & 0x7FFF_FFFF, _INFINITY)


@triton.jit
def _mxfp4(blocks, largest):
    """Returns the scales' bytes and the codes, as compressed-tensors computes them.

    `largest` is rounded to one bit of mantissa, as e2m1 has. The scale makes that 4 or 6.
    """
    # The sum carries into the exponent if the mantissa is 1.75 or more.
    exponent = (_bits_of_magnitude(largest) + _QUARTER) >> _MANTISSA_BITS
    scale_bits = tl.where(exponent == 255, _E8M0_NAN, tl.maximum(exponent - 2, 0))
    return scale_bits, e2m1_bits(blocks * _reciprocal_of_e8m0(scale_bits))


@triton.jit
def _mxfp8(blocks, largest):
    """Returns the scales' bytes and the codes, as torchao does in its mode RCEIL.

    The scale is the least power of two that keeps `largest` within e4m3's 448, which is 1.75 * 2^8.
    A block whose scale is the least of all becomes zeros.
    """
    # The sum carries into the exponent if the mantissa is above 1.75.
    exponent = (_bits_of_magnitude(largest) + _QUARTER - 1) >> _MANTISSA_BITS
    scale_bits = tl.where(largest == float("inf"), 254, tl.maximum(exponent - 8, 0))
    scale_bits = tl.where(largest != largest, _E8M0_NAN, scale_bits)
    factor = tl.where(scale_bits == 0, 0.0, _reciprocal_of_e8m0(scale_bits))
    return scale_bits, e4m3_bits(blocks * factor)


@triton.jit
def write_microscaled(
    values,
    codes,
    CODES: tl.constexpr,
    scales,
    global_scale,
    rows,
    first_col,
    row_end,
    col_end,
    TYPE: tl.constexpr,
):
    """Quantizes a tile of fp32 values, and writes it to the operands `codes` and `scales`.

    `rows` is [M, 1], and `first_col` is a multiple of the tile's width. The matrix ends at
    `row_end` and `col_end`. CODES is the `OperandFacts` of `codes`.
    """
    M: tl.constexpr = values.shape[0]
    N: tl.constexpr = values.shape[1]
    BLOCKS: tl.constexpr = N // TYPE.block
    BYTES: tl.constexpr = N // TYPE.codes_in_byte

    is_in_row = first_col + tl.arange(0, N)[None, :] < col_end
    blocks = tl.where(is_in_row, values, 0.0).reshape(M, BLOCKS, TYPE.block)
    largest = tl.reduce(tl.abs(blocks), 2, maximum_with_nan, keep_dims=True)
    if TYPE.name == "nvfp4":
        scale_bits, code_bits = _nvfp4(blocks, largest, global_scale)
    elif TYPE.name == "mxfp4":
        scale_bits, code_bits = _mxfp4(blocks, largest)
    else:
        scale_bits, code_bits = _mxfp8(blocks, largest)

    block_numbers = first_col // TYPE.block + tl.arange(0, BLOCKS)[None, :]
    inside = (rows < row_end) & (block_numbers < tl.cdiv(col_end, TYPE.block))
    scale_bytes = scale_bits.reshape(M, BLOCKS).to(tl.uint8)
    tl.store(_scale_addresses(scales, rows, block_numbers), scale_bytes, inside)

    if TYPE.codes_in_byte == 2:
        first, second = code_bits.reshape(M, BYTES, 2).split()
        code_bits = first | second << 4
    byte_cols = first_col // N * BYTES + tl.arange(0, BYTES)[None, :]
    row_bytes = as_multiple_of(tl.cdiv(col_end, TYPE.codes_in_byte), CODES.vector)
    if CODES.nullable:
        row_bytes = tl.where(present(codes), row_bytes, 0)
    pointers, _ = addresses(codes, CODES, rows, byte_cols)
    inside = (rows < row_end) & (byte_cols < row_bytes)
    tl.store(pointers, code_bits.reshape(M, BYTES).to(tl.int8), inside)
