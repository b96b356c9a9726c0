"""The Triton code that MXFP4 and NVFP4 share. ir/weight_formats/e2m1.py explains the method."""

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import pairs
from aotgemm.kernels.triton_support.weight_formats import base


@triton.jit
def decode_codes(planes, zeros, PACKED: tl.constexpr):
    """The result is too small by a factor: 2^126 in bf16, and 2^14 in fp16."""
    return base.moved_bits(planes, 0, PACKED)


@triton.jit
def decode_byte_scales(words, groups, LEFT: tl.constexpr, TOP_BITS: tl.constexpr):
    """Decodes scales of one byte, each of which becomes `TOP_BITS | byte << LEFT`."""
    words = words >> base.with_all_axes(groups % 2 * 8) << LEFT
    return base.half_of_row(pairs.masked(words, 0xFF << LEFT, pairs.twice(TOP_BITS)))
