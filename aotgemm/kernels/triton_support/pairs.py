"""Instructions on *pairs*, which are two 16-bit floats in one 32-bit word.

Triton has no such type, so a pair is an int32 and these functions are inline PTX. `DTYPE` is the
floats' type: "fp16" or "bf16".
"""

import triton
import triton.language as tl

from aotgemm.ir.weight_formats.base import MAGIC

_TO_E4M3 = tl.constexpr(
    "{ .reg .b16 h0, h1; cvt.rn.satfinite.e4m3x2.f16x2 h0, $1; "
    "cvt.rn.satfinite.e4m3x2.f16x2 h1, $2; mov.b32 $0, {h0, h1}; }"
)


@triton.constexpr_function
def half_type(name):
    return tl.float16 if name == "fp16" else tl.bfloat16


@triton.constexpr_function
def twice(bits):
    """Returns the int32 that has these 16 bits in each half."""
    unsigned = bits | bits << 16
    return unsigned - (1 << 32) if bits & 0x8000 else unsigned


@triton.constexpr_function
def word(bits):
    """Returns the int32 that has these 32 bits."""
    return bits - (1 << 32) if bits >> 31 else bits


@triton.constexpr_function
def magic(dtype):
    return MAGIC[dtype]


@triton.jit
def _instruction(TEXT: tl.constexpr, a, b, c):
    operands = [tl.cast(a, tl.int32), tl.cast(b, tl.int32), tl.cast(c, tl.int32)]
    return tl.inline_asm_elementwise(TEXT, "=r,r,r,r", operands, tl.int32, is_pure=True, pack=1)


@triton.jit
def masked(word, MASK: tl.constexpr, others):
    """Returns `word & MASK | others`, where the 16-bit mask applies to each half."""
    return _instruction("lop3.b32 $0, $1, $2, $3, 0xea;", word, twice(MASK), others)


@triton.jit
def pick_bytes(word, other, picks):
    """Each of the four low nibbles of `picks` selects one of the two words' eight bytes. Adding 8
    to a nibble gives a byte that is filled with the selected byte's sign."""
    return _instruction("prmt.b32 $0, $1, $2, $3;", word, other, picks)


@triton.jit
def fma(a, b, c, DTYPE: tl.constexpr):
    """Ampere has no other arithmetic on pairs of bf16, so `multiply` and `subtract` use this."""
    if DTYPE == "bf16":
        return _instruction("fma.rn.bf16x2 $0, $1, $2, $3;", a, b, c)
    else:
        return _instruction("fma.rn.f16x2 $0, $1, $2, $3;", a, b, c)


@triton.jit
def multiply(a, b, DTYPE: tl.constexpr):
    MINUS_ZERO: tl.constexpr = twice(0x8000)
    return fma(a, b, MINUS_ZERO, DTYPE)


@triton.jit
def subtract(a, b, DTYPE: tl.constexpr):
    MINUS_ONE: tl.constexpr = twice(0xBF80 if DTYPE == "bf16" else 0xBC00)
    return fma(b, MINUS_ONE, a, DTYPE)


@triton.jit
def from_bytes(spread, CODES: tl.constexpr, DTYPE: tl.constexpr):
    """Converts the int8 or e4m3 in the low byte of each half, exactly."""
    if CODES == "int8":
        # A signed byte is its low seven bits, less 128 if its top bit is set.
        MAGIC_PAIR: tl.constexpr = twice(magic(DTYPE))
        low_bits = masked(spread, 0x7F, MAGIC_PAIR)
        top_bit = masked(spread, 0x80, MAGIC_PAIR)
        return subtract(low_bits, top_bit, DTYPE)
    else:
        # The bits move to their places in the wider float, and a factor corrects the exponent's
        # bias: 2^120 in bf16, and 2^8 in fp16.
        BF16: tl.constexpr = DTYPE == "bf16"
        magnitudes = spread & 0x007F007F
        # Only the NaN, 0x7F, carries into a byte's sign, which then fills its half with ones.
        nans = pick_bytes(magnitudes + 0x00010001, 0, 0xAA88)
        moved = masked(spread << 8, 0x8000, magnitudes << (4 if BF16 else 7)) | nans
        return multiply(moved, twice(0x7B80 if BF16 else 0x5C00), DTYPE)


@triton.jit
def to_e4m3(first, second):
    """Rounds two pairs of fp16 to four e4m3, in one word. It needs sm_89 or later.

    The bytes are joined in the same piece of PTX. If Triton code joins them with shifts, LLVM makes
    a prmt with an undefined operand, and ptxas 12.9 then computes that prmt from a stale register.
    """
    return _instruction(_TO_E4M3, first, second, 0)


@triton.jit
def half(pair, which, DTYPE: tl.constexpr):
    """Returns the low float if `which` is 0, and the high one if it is 1."""
    return (pair >> 16 * which).to(tl.int16).to(half_type(DTYPE), bitcast=True)
