"""The Triton code of iq4. ir/weight_formats/iq4.py explains the look-up."""

import triton
import triton.language as tl

from aotgemm.ir.weight_formats import iq4
from aotgemm.kernels.triton_support import checkpoints, pairs
from aotgemm.kernels.triton_support.packed import as_pointer
from aotgemm.kernels.triton_support.weight_formats import base

_FLAGS = tl.constexpr(iq4.FLAGS)
_BF16_FACTOR = tl.constexpr(iq4.BF16_FACTOR)
_BF16_ADDEND = tl.constexpr(iq4.BF16_ADDEND)
_EVEN_TABLE = tl.constexpr(iq4.EVEN_TABLE)
_ODD_TABLE = tl.constexpr(iq4.ODD_TABLE)


@triton.constexpr_function
def _scale_factor(dtype):
    return iq4.SCALE_FACTOR[dtype]


@triton.constexpr_function
def _high_byte(dtype):
    return iq4.HIGH_BYTE[dtype]


@triton.jit
def write_scales(address, source, at, chunk, written, PACKED: tl.constexpr):
    TYPE: tl.constexpr = pairs.half_type(PACKED.scale_type)
    scale, _, _ = checkpoints.read_scale(source, at, PACKED)
    scale = tl.where(at.mask, scale * _scale_factor(PACKED.scale_type), 0.0)
    tl.store(as_pointer(address, TYPE), scale.to(TYPE), written)


@triton.jit
def decode_codes(planes, zeros, PACKED: tl.constexpr):
    DTYPE: tl.constexpr = PACKED.mma_type
    # The left 8 columns of a fragment are in the word's low half, and the right 8 in its high half.
    indexes = planes[0] >> 16 * base.index_along(base.SIDE_AXIS)
    even = pairs.pick_bytes(_EVEN_TABLE[0], _EVEN_TABLE[1], indexes)
    odd = pairs.pick_bytes(_ODD_TABLE[0], _ODD_TABLE[1], indexes ^ _FLAGS)
    picks = tl.where(base.index_along(base.ROW_AXIS) == 0, 0x5250, 0x5351)
    floats = pairs.pick_bytes(even ^ odd, _high_byte(DTYPE), picks)
    if DTYPE == "bf16":
        return pairs.fma(floats, pairs.twice(_BF16_FACTOR), pairs.twice(_BF16_ADDEND), DTYPE)
    else:
        return pairs.subtract(floats, pairs.twice(pairs.magic(DTYPE) + 128), DTYPE)


FUNCTIONS = base.TritonFunctions(decode_codes, write_scales=write_scales)
