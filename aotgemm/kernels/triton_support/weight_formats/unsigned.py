"""The Triton code that int3, int4, int5 and int6 share. See ir/weight_formats/unsigned.py."""

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.weight_formats import base


@triton.jit
def stored_code(code, source, at, PACKED: tl.constexpr):
    """The checkpoint's codes may be narrower. Its middle code becomes the format's."""
    return code - checkpoints.middle_code(source, PACKED) + PACKED.middle_code


@triton.jit
def decode_codes(planes, zeros, PACKED: tl.constexpr):
    """Computes (MAGIC + code) - (MAGIC + zero), which is exact."""
    MAGIC: tl.constexpr = pairs.magic(PACKED.mma_type)
    magic_zeros = pairs.twice(MAGIC + PACKED.middle_code)
    if PACKED.zero_points == "integer":
        MINUS_MAGIC: tl.constexpr = pairs.twice(MAGIC | 0x8000)
        magic_zeros = pairs.subtract(zeros, MINUS_MAGIC, PACKED.mma_type)
    magic_codes = base.moved_bits(planes, pairs.twice(MAGIC), PACKED)
    return pairs.subtract(magic_codes, magic_zeros, PACKED.mma_type)
