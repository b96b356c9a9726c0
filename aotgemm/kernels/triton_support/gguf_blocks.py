"""Reads codes and scales from the blocks of GGUF's types, for the packer.

Each type has two functions here. Both take the address of a block, and the index `i` of a weight in
it. One returns the weight's code, as a number that is not negative. The other returns its scale and
its offset, as fp32.

In a type with offsets, a weight is `code * scale + offset`. In the other integer types it is
`(code - middle_code) * scale`. A *sub-block* is a run of 16 or 32 weights in a block of 256, whose
scale is a small integer times the block's fp16 factor.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.ir.checkpoint import GGUF_BLOCKS, Format
from aotgemm.kernels.triton_support.unaligned import load_bits, load_byte, load_fp16


@triton.jit
def _nibble_of_32(codes, i, mask):
    """In 16 bytes with 32 codes, the low nibbles are the first 16 codes."""
    return load_bits(codes + i % 16, i // 16, 4, mask)


@triton.jit
def _five_bits_of_32(codes, i, mask):
    """Four bytes have the top bit of each code, and the next 16 have the nibbles."""
    top_bit = load_bits(codes + i // 8, i % 8, 1, mask)
    return top_bit << 4 | _nibble_of_32(codes + 4, i, mask)


@triton.jit
def _leading_scale(block, i, mask):
    """The block starts with an fp16 scale."""
    scale = load_fp16(block, mask)
    return scale, tl.zeros_like(scale)


@triton.jit
def _leading_scale_and_offset(block, i, mask):
    """The block starts with an fp16 scale and an fp16 offset."""
    return load_fp16(block, mask), load_fp16(block + 2, mask)


@triton.jit
def _q4_0_code(block, i, mask):
    return _nibble_of_32(block + 2, i, mask)


@triton.jit
def _q4_1_code(block, i, mask):
    return _nibble_of_32(block + 4, i, mask)


@triton.jit
def _q5_0_code(block, i, mask):
    return _five_bits_of_32(block + 2, i, mask)


@triton.jit
def _q5_1_code(block, i, mask):
    return _five_bits_of_32(block + 4, i, mask)


@triton.jit
def _q8_0_code(block, i, mask):
    """The codes are signed bytes. Flipping the top bit adds 128."""
    return load_byte(block + 2 + i, mask) ^ 0x80


@triton.jit
def _mxfp4_code(block, i, mask):
    return _nibble_of_32(block + 1, i, mask)


@triton.jit
def _q3_k_code(block, i, mask):
    """The block starts with 32 bytes of top bits, and 64 bytes with the low two bits."""
    top_bit = load_bits(block + i % 32, i // 32, 1, mask)
    low_bits = load_bits(block + 32 + i // 128 * 32 + i % 32, i % 128 // 32, 2, mask)
    return top_bit << 2 | low_bits


@triton.jit
def _q3_k_scale(block, i, mask):
    """Each of 16 sub-blocks has a scale of six bits, which is stored with 32 added. Eight bytes
    after the codes have the low four bits, and four more have the high two. The factor is last."""
    sub_block = i // 16
    low_bits = load_bits(block + 96 + sub_block % 8, sub_block // 8, 4, mask)
    high_bits = load_bits(block + 104 + sub_block % 4, sub_block // 4, 2, mask)
    scale = load_fp16(block + 108, mask) * ((high_bits << 4 | low_bits) - 32).to(tl.float32)
    return scale, tl.zeros_like(scale)


@triton.jit
def _nibble_of_256(codes, i, mask):
    """Each 32 bytes have one sub-block in their low nibbles, and the next in their high ones."""
    return load_bits(codes + i // 64 * 32 + i % 32, i // 32 % 2, 4, mask)


@triton.jit
def _q4_k_code(block, i, mask):
    return _nibble_of_256(block + 16, i, mask)


@triton.jit
def _q5_k_code(block, i, mask):
    """It is like Q4_K, with 32 bytes of top bits before the nibbles."""
    top_bit = load_bits(block + 16 + i % 32, i // 32, 1, mask)
    return top_bit << 4 | _nibble_of_256(block + 48, i, mask)


@triton.jit
def _q4_k_scale(block, i, mask):
    """The block starts with a factor for the scales, and one for the minimums. Twelve bytes then
    have six bits of each for eight sub-blocks. The last four sub-blocks have their low bits in the
    last four bytes, and their high bits above the values of the first four."""
    first = block + 4 + i // 32 % 4
    scale_byte = load_byte(first, mask)
    minimum_byte = load_byte(first + 4, mask)
    shared_byte = load_byte(first + 8, mask)
    scale = tl.where(i < 128, scale_byte & 63, shared_byte & 15 | scale_byte >> 6 << 4)
    minimum = tl.where(i < 128, minimum_byte & 63, shared_byte >> 4 | minimum_byte >> 6 << 4)
    offset = -load_fp16(block + 2, mask) * minimum.to(tl.float32)
    return load_fp16(block, mask) * scale.to(tl.float32), offset


@triton.jit
def _q6_k_code(block, i, mask):
    """The block starts with 128 bytes of nibbles, and 64 bytes with the high two bits."""
    low_bits = load_bits(block + i // 128 * 64 + i % 64, i % 128 // 64, 4, mask)
    high_bits = load_bits(block + 128 + i // 128 * 32 + i % 32, i % 128 // 32, 2, mask)
    return high_bits << 4 | low_bits


@triton.jit
def _q6_k_scale(block, i, mask):
    """After the codes, each of 16 sub-blocks has a signed byte. The factor is last."""
    signed_byte = (load_byte(block + 192 + i // 16, mask) ^ 0x80) - 128
    scale = load_fp16(block + 208, mask) * signed_byte.to(tl.float32)
    return scale, tl.zeros_like(scale)


@triton.jit
def _iq4_xs_code(block, i, mask):
    return _nibble_of_32(block + 8 + i // 32 * 16, i % 32, mask)


@triton.jit
def _iq4_xs_scale(block, i, mask):
    """Each of eight sub-blocks has a scale of six bits, which is stored with 32 added. Two bytes
    after the factor have the high two bits, and four more have the low four."""
    sub_block = i // 32
    high_bits = load_bits(block + 2 + sub_block // 4, sub_block % 4, 2, mask)
    low_bits = load_bits(block + 4 + sub_block // 2, sub_block % 2, 4, mask)
    scale = load_fp16(block, mask) * ((high_bits << 4 | low_bits) - 32).to(tl.float32)
    return scale, tl.zeros_like(scale)


class GgufType(NamedTuple):
    """All that a packer knows of one of GGUF's types."""

    format: int
    block_weights: int
    block_bytes: int
    middle_code: int
    has_offsets: bool
    read_code: Any
    read_scale: Any


def _gguf_type(checkpoint: Format, bits: int, read_code: Any, read_scale: Any) -> GgufType:
    block_weights, block_bytes = GGUF_BLOCKS[checkpoint]
    return GgufType(
        format=checkpoint.value,
        block_weights=block_weights,
        block_bytes=block_bytes,
        middle_code=1 << bits - 1,
        has_offsets=read_scale in (_leading_scale_and_offset, _q4_k_scale),
        read_code=read_code,
        read_scale=read_scale,
    )


_TYPES = (
    _gguf_type(Format.GGUF_Q4_0, 4, _q4_0_code, _leading_scale),
    _gguf_type(Format.GGUF_Q4_1, 4, _q4_1_code, _leading_scale_and_offset),
    _gguf_type(Format.GGUF_Q5_0, 5, _q5_0_code, _leading_scale),
    _gguf_type(Format.GGUF_Q5_1, 5, _q5_1_code, _leading_scale_and_offset),
    _gguf_type(Format.GGUF_Q8_0, 8, _q8_0_code, _leading_scale),
    _gguf_type(Format.GGUF_Q3_K, 3, _q3_k_code, _q3_k_scale),
    _gguf_type(Format.GGUF_Q4_K, 4, _q4_k_code, _q4_k_scale),
    _gguf_type(Format.GGUF_Q5_K, 5, _q5_k_code, _q4_k_scale),
    _gguf_type(Format.GGUF_Q6_K, 6, _q6_k_code, _q6_k_scale),
    _gguf_type(Format.GGUF_IQ4_NL, 4, _q4_0_code, _leading_scale),
    _gguf_type(Format.GGUF_IQ4_XS, 4, _iq4_xs_code, _iq4_xs_scale),
    # Its scale is the block's first byte, which `checkpoints.read_scale_byte` reads.
    _gguf_type(Format.GGUF_MXFP4, 4, _mxfp4_code, None),
)


def types_among(checkpoints: Iterable[Format]) -> tuple[GgufType, ...]:
    """Returns the GGUF types among a weight format's checkpoints."""
    wanted = set(checkpoints)
    return tuple(gguf_type for gguf_type in _TYPES if gguf_type.format in wanted)


@triton.jit
def find_block(source, at, TYPE: tl.constexpr):
    """Returns the address of a weight's block, and the weight's index in it."""
    blocks_in_row = source.k // TYPE.block_weights
    index = (at.expert * source.n + at.row) * blocks_in_row + at.col // TYPE.block_weights
    return source.codes + index * TYPE.block_bytes, (at.col % TYPE.block_weights).to(tl.int32)
