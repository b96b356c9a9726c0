"""Packs the weights that ir/weight_formats/microscaled.py describes."""

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import checkpoints
from aotgemm.kernels.triton_support.weight_formats import base

_E4M3_SIGN = tl.constexpr(0x80)
_E2M1_SIGN = tl.constexpr(0x8)


@triton.jit
def stored_code(code, source, at, PACKED: tl.constexpr):
    """The tensor cores take NVFP4's scales without a sign, so a negative one negates its codes."""
    if PACKED.mma_type == "nvfp4":
        is_negative = checkpoints.read_scale_byte(source, at, PACKED) & _E4M3_SIGN != 0
        code = tl.where(is_negative, code ^ _E2M1_SIGN, code)
    return code


@triton.jit
def write_scales(address, source, at, chunk, written, PACKED: tl.constexpr):
    byte = checkpoints.read_scale_byte(source, at, PACKED)
    if PACKED.mma_type == "nvfp4":
        byte &= ~_E4M3_SIGN
    tl.store(address, byte.to(tl.int8), written)


FUNCTIONS = base.TritonFunctions(
    decode_codes=None, stored_code=stored_code, write_scales=write_scales
)
