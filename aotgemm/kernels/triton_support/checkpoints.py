"""Reads single codes and scales from a checkpoint's tensors, for the packer.

The checkpoint's format is known only at run time, so one packer has the readers of all the formats
that its weight format takes, and of no others. Every integer format comes down to
`(code - zero) * scale + offset`, with a code that is not negative. This module only reads those
four values, and does not apply the formula. A plain checkpoint's narrow codes come back unchanged,
so a weight format can give them any meaning. So do the codes of IQ4_NL and IQ4_XS.

`PACKED` is the weight format's `PackedFacts`. GGUF's layouts are in `gguf_blocks.py`.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.ir.checkpoint import SCALE_TYPES, Format
from aotgemm.kernels.triton_support.elements import widen
from aotgemm.kernels.triton_support.gguf_blocks import find_block
from aotgemm.kernels.triton_support.unaligned import load_byte, load_fp16, load_two_bytes, load_word

PLAIN = tl.constexpr(Format.PLAIN.value)
GPTQ = tl.constexpr(Format.GPTQ.value)
GPTQ_V2 = tl.constexpr(Format.GPTQ_V2.value)
AWQ = tl.constexpr(Format.AWQ.value)
COMPRESSED_TENSORS = tl.constexpr(Format.COMPRESSED_TENSORS.value)
MXFP4 = tl.constexpr(Format.MXFP4.value)
NVFP4 = tl.constexpr(Format.NVFP4.value)
NVFP4_DIVIDED = tl.constexpr(Format.NVFP4_DIVIDED.value)
GGUF_MXFP4 = tl.constexpr(Format.GGUF_MXFP4.value)
GGUF_IQ4_NL = tl.constexpr(Format.GGUF_IQ4_NL.value)
GGUF_IQ4_XS = tl.constexpr(Format.GGUF_IQ4_XS.value)

_FP16 = tl.constexpr(SCALE_TYPES["fp16"])
_BF16 = tl.constexpr(SCALE_TYPES["bf16"])


class Source(NamedTuple):
    """A checkpoint's matrix. These are fields of `aotgemm_checkpoint`, with defaults filled in."""

    codes: Any
    scales: Any
    zeros: Any
    g_idx: Any
    global_scale: Any
    format: Any
    bits: Any
    scale_type: Any
    n: Any
    k: Any
    group_size: Any
    scale_rows: Any


class Place(NamedTuple):
    """Some weights of a `Source`. Nothing is read where `mask` is false."""

    expert: Any
    row: Any
    col: Any
    mask: Any


@triton.constexpr_function
def takes(checkpoint_bits, *formats):
    """Returns whether a weight format takes any of these formats of checkpoints."""
    return any(checkpoint_bits >> number & 1 for number in formats)


@triton.jit
def _float(tensor, index, mask, kind):
    """Reads an element whose type is `kind`, one of SCALE_TYPES, as fp32."""
    if kind == _FP16:
        value = load_fp16(tensor + index * 2, mask)
    elif kind == _BF16:
        value = (load_two_bytes(tensor + index * 2, mask) << 16).to(tl.float32, bitcast=True)
    else:
        value = load_word(tensor, index, mask).to(tl.float32, bitcast=True)
    return value


@triton.jit
def _present(tensor):
    return tensor.to(tl.int64) != 0


@triton.jit
def _field(tensor, word, place, bits, mask):
    """Reads the code at `place` in a 32-bit word whose codes have `bits` bits each."""
    byte = load_byte(tensor + word * 4 + place * bits // 8, mask)
    return byte >> (place * bits % 8).to(tl.int32) & (1 << bits.to(tl.int32)) - 1


@triton.jit
def _awq_place(row):
    """AWQ puts eight rows into a word in the order 0, 2, 4, 6, 1, 3, 5, 7."""
    return row % 8 // 2 + row % 2 * 4


@triton.jit
def read_gguf_code(source, at, PACKED: tl.constexpr, ONLY_WITH_OFFSETS: tl.constexpr = False):
    """Returns 0 if the checkpoint is in none of the GGUF types that are asked for."""
    code = tl.zeros(at.mask.shape, tl.int32)
    for index in tl.static_range(len(PACKED.gguf_types)):
        if PACKED.gguf_types[index].has_offsets or not ONLY_WITH_OFFSETS:
            code = _code_if_of_type(source, at, code, PACKED.gguf_types[index])
    return code


@triton.jit
def _code_if_of_type(source, at, code, TYPE: tl.constexpr):
    if source.format == TYPE.format:
        block, i = find_block(source, at, TYPE)
        code = TYPE.read_code(block, i, at.mask)
    return code


@triton.jit
def _plain_code(source, at):
    byte = load_byte(source.codes + (at.expert * source.n + at.row) * source.k + at.col, at.mask)
    return tl.where(source.bits == 8, byte ^ 0x80, byte & (1 << source.bits.to(tl.int32)) - 1)


@triton.jit
def _awq_code(source, at):
    word = (at.expert * source.k + at.col) * (source.n // 8) + at.row // 8
    return _field(source.codes, word, _awq_place(at.row), source.bits, at.mask)


@triton.jit
def _code_in_words_along_k(source, at):
    """Reads GPTQ, compressed-tensors, MXFP4 or NVFP4. Only GPTQ's words are ordered by K first."""
    in_word = 32 // source.bits
    words_in_row = tl.cdiv(source.k, in_word)
    word_in_row = at.col * source.bits >> 5
    if source.format <= GPTQ_V2:
        word = (at.expert * words_in_row + word_in_row) * source.n + at.row
    else:
        word = (at.expert * source.n + at.row) * words_in_row + word_in_row
    return _field(source.codes, word, at.col & in_word - 1, source.bits, at.mask)


@triton.jit
def _is_gguf(source):
    return source.format > NVFP4_DIVIDED


@triton.jit
def read_code(source, at, PACKED: tl.constexpr):
    """Returns a code as a number that is not negative. A signed byte has 128 added to it."""
    if _is_gguf(source):
        code = read_gguf_code(source, at, PACKED)
    elif takes(PACKED.checkpoint_bits, PLAIN) and source.format == PLAIN:
        code = _plain_code(source, at)
    elif takes(PACKED.checkpoint_bits, AWQ) and source.format == AWQ:
        code = _awq_code(source, at)
    elif takes(PACKED.checkpoint_bits, GPTQ, COMPRESSED_TENSORS, MXFP4, NVFP4):
        code = _code_in_words_along_k(source, at)
    else:  # pack.c refuses such a checkpoint
        code = tl.zeros(at.mask.shape, tl.int32)
    return code


@triton.jit
def middle_code(source, PACKED: tl.constexpr):
    """The code in the middle of the checkpoint's range. It stands for 0 in a format that has
    neither zero points nor offsets."""
    middle = 1 << source.bits.to(tl.int32) - 1
    for index in tl.static_range(len(PACKED.gguf_types)):
        is_of_type = source.format == PACKED.gguf_types[index].format
        middle = tl.where(is_of_type, PACKED.gguf_types[index].middle_code, middle)
    return middle


@triton.jit
def is_gguf_with_offsets(source, PACKED: tl.constexpr):
    result = tl.full((), False, tl.int1)
    for index in tl.static_range(len(PACKED.gguf_types)):
        if PACKED.gguf_types[index].has_offsets:
            result |= source.format == PACKED.gguf_types[index].format
    return result


@triton.jit
def _gguf_scale(source, at, PACKED: tl.constexpr):
    """Returns the weight's scale and its offset."""
    scale = tl.zeros(at.mask.shape, tl.float32)
    offset = tl.zeros(at.mask.shape, tl.float32)
    for index in tl.static_range(len(PACKED.gguf_types)):
        if source.format == PACKED.gguf_types[index].format:
            block, i = find_block(source, at, PACKED.gguf_types[index])
            scale, offset = PACKED.gguf_types[index].read_scale(block, i, at.mask)
    return scale, offset


@triton.jit
def _stored_zero(source, at, group, groups):
    """Reads a zero point of GPTQ, AWQ or compressed-tensors, which pack them along N."""
    expert, row, _, mask = at
    kind = source.format
    bits = source.bits
    in_word = 32 // bits
    words = tl.cdiv(source.n, in_word)
    if kind == COMPRESSED_TENSORS:
        word = load_word(source.zeros, (expert * words + row // in_word) * groups + group, mask)
    else:
        word = load_word(source.zeros, (expert * groups + group) * words + row // in_word, mask)
    if kind == GPTQ:  # its writer subtracted 1 from each field of the word, with borrows
        word += tl.where(bits == 4, 0x11111111, 0x01010101)
    place = tl.where(kind == AWQ, _awq_place(row), row % in_word)
    return (word >> (place * bits).to(tl.int32) & (1 << bits.to(tl.int32)) - 1).to(tl.float32)


@triton.jit
def read_scale(source, at, PACKED: tl.constexpr):
    """Returns the scale, the zero point and the offset of an integer or e4m3 code.

    The `zeros` of AOTGEMM_PLAIN are offsets if the dtype has those, and zero points otherwise.
    """
    expert, row, col, mask = at
    kind = source.format
    n = source.n
    zero = tl.zeros(mask.shape, tl.float32) + middle_code(source, PACKED)
    if _is_gguf(source):
        scale, offset = _gguf_scale(source, at, PACKED)
        zero = tl.where(is_gguf_with_offsets(source, PACKED), 0.0, zero)
    else:
        group = col // source.group_size
        groups = tl.cdiv(source.k, source.group_size)
        if (kind == PLAIN) | (kind == COMPRESSED_TENSORS):
            rows = source.scale_rows
            index = (expert * tl.cdiv(n, rows) + row // rows) * groups + group
        else:
            index = (expert * groups + group) * n + row
        scale = _float(source.scales, index, mask, source.scale_type)
        offset = tl.zeros_like(scale)
        if _present(source.zeros):
            if kind == PLAIN:
                given = _float(source.zeros, index, mask, source.scale_type)
                zero = tl.zeros_like(zero) + tl.where(source.bits == 8, 128.0, 0.0)
                if PACKED.zero_points == "float":
                    offset = given
                else:
                    zero += given
            elif takes(PACKED.checkpoint_bits, GPTQ, AWQ, COMPRESSED_TENSORS):
                zero = _stored_zero(source, at, group, groups)
    return scale, zero, offset


@triton.jit
def in_order(source, expert, cols, mask):
    """Returns whether these columns are in their usual groups. With act-order, g_idx says no."""
    misplaced = 0
    if _present(source.g_idx):
        given = load_word(source.g_idx, expert * source.k + cols, mask)
        misplaced = tl.sum((mask & (given != cols // source.group_size)).to(tl.int32))
    return misplaced == 0


@triton.jit
def sorted_column(order, col, usual_col, mask):
    """Returns the checkpoint's column for a packed one. With no `order`, it is the usual one."""
    if _present(order):
        usual_col = load_word(order, col, mask).to(usual_col.dtype)
    return usual_col


@triton.jit
def read_scale_byte(source, at, PACKED: tl.constexpr):
    """Returns the bits of the scale of an MXFP4 or NVFP4 code."""
    expert, row, col, mask = at
    if takes(PACKED.checkpoint_bits, GGUF_MXFP4) and source.format == GGUF_MXFP4:
        address, _ = find_block(source, at, PACKED.gguf_types[0])  # which is the only one
    else:
        groups = source.k // PACKED.group
        address = source.scales + (expert * source.n + row) * groups + col // PACKED.group
    return load_byte(address, mask)


@triton.jit
def read_e4m3_scale(source, at, PACKED: tl.constexpr):
    return widen(read_scale_byte(source, at, PACKED).to(tl.uint8), "e4m3").to(tl.float32)


@triton.jit
def read_global_scale(source, expert):
    """Returns NVFP4's global scale as a factor. NVFP4_DIVIDED stores its reciprocal."""
    given = load_word(source.global_scale, expert, True).to(tl.float32, bitcast=True)
    return tl.where(source.format == NVFP4_DIVIDED, tl.div_rn(1.0, given), given)
