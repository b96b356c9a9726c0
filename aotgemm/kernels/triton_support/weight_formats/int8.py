"""The Triton code of packed int8, which ir/weight_formats/int8.py describes."""

import triton
import triton.language as tl

from aotgemm.ir.checkpoint import IQ4_VALUES
from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.weight_formats import base

_IQ4_VALUES = tl.constexpr(IQ4_VALUES)


@triton.jit
def stored_code(code, source, at, PACKED: tl.constexpr):
    """The checkpoint's middle code becomes the signed byte 0. IQ4's codes are looked up."""
    value = code - checkpoints.middle_code(source, PACKED)
    if (source.format == checkpoints.GGUF_IQ4_NL) | (source.format == checkpoints.GGUF_IQ4_XS):
        for index in tl.static_range(16):
            value = tl.where(code == index, _IQ4_VALUES[index], value)
    return value & 0xFF


@triton.jit
def decode_codes(planes, zeros, PACKED: tl.constexpr):
    values = pairs.from_bytes(base.bytes_of_pair(planes[0]), "int8", PACKED.mma_type)
    if PACKED.zero_points == "integer":
        values = pairs.subtract(values, zeros, PACKED.mma_type)
    return values


FUNCTIONS = base.TritonFunctions(decode_codes, stored_code=stored_code)
