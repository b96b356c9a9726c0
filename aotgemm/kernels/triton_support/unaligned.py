"""Loads numbers from a checkpoint's tensors a byte at a time.

Neither GGUF's fields nor the tensors of a file that was copied whole are aligned. Each function
gives 0 where `mask` is false, and reads nothing there.
"""

import triton
import triton.language as tl


@triton.jit
def load_byte(address, mask):
    return tl.load(address, mask, 0).to(tl.int32) & 0xFF


@triton.jit
def load_two_bytes(address, mask):
    return load_byte(address, mask) | load_byte(address + 1, mask) << 8


@triton.jit
def load_word(tensor, index, mask):
    """Loads an element of a tensor of 32-bit words."""
    address = tensor + index * 4
    return load_two_bytes(address, mask) | load_two_bytes(address + 2, mask) << 16


@triton.jit
def load_fp16(address, mask):
    """Returns the number as fp32."""
    return load_two_bytes(address, mask).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def load_bits(address, index, BITS: tl.constexpr, mask):
    """Loads one of the fields of BITS bits that a byte has. Field 0 is in its lowest bits."""
    return load_byte(address, mask) >> index * BITS & (1 << BITS) - 1
