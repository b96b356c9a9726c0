"""The Triton code of packed e4m3, which ir/weight_formats/e4m3.py describes."""

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import pairs
from aotgemm.kernels.triton_support.weight_formats import base


@triton.jit
def stored_code(code, source, at, PACKED: tl.constexpr):
    """`read_code` took the byte for a signed integer and flipped its top bit. This undoes that."""
    return code ^ 0x80


@triton.jit
def decode_codes(planes, zeros, PACKED: tl.constexpr):
    return pairs.from_bytes(base.bytes_of_pair(planes[0]), "e4m3", PACKED.mma_type)


FUNCTIONS = base.TritonFunctions(decode_codes, stored_code=stored_code)
