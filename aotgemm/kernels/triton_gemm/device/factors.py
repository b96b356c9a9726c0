"""Reads the *factors* of the product, which are A, W and a gated op's up weights.

`open_factor` does what can be done before the main loop, and `read_factor` then reads DEPTH of K at
a time. Both choose at compile time among four ways to read: through a tensor map, from packed
weights, from 8-bit weights in words of four, or through a pointer to each element.

The factor that is the tensor cores' LEFT operand comes as [rows, K], and the other as [K, rows].
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.kernels.triton_gemm.device import unpack
from aotgemm.kernels.triton_gemm.device.facts import A_SLOT
from aotgemm.kernels.triton_support import pairs
from aotgemm.kernels.triton_support.elements import nearest_tf32, widen
from aotgemm.kernels.triton_support.operands import addresses, as_multiple_of, source_rows
from aotgemm.kernels.triton_support.packed import as_pointer

_FEW_ROWS = tl.constexpr(64)


class _MappedFactor(NamedTuple):
    tensor_map: Any
    batch: Any
    first_row: Any


class _WordFactor(NamedTuple):
    pointers: Any  # to the 32-bit words at the start of K


class _PointerFactor(NamedTuple):
    pointers: Any  # to the elements at the start of K
    k_stride: Any
    inside: Any  # which rows to read


@triton.constexpr_function
def type_of(dtype):
    types = {
        "fp16": tl.float16,
        "bf16": tl.bfloat16,
        "fp32": tl.float32,
        "int8": tl.int8,
        "int32": tl.int32,
    }
    return types[dtype]


@triton.constexpr_function
def _is_read_in_words(FACTS, OP):
    """Returns whether these are 8-bit weights that are converted four at a time."""
    bytes_to_halves = FACTS.element in ("int8", "e4m3") and OP.factor in ("fp16", "bf16")
    return FACTS.kind == "weight" and bytes_to_halves and FACTS.vector > 0 and not FACTS.transposed


@triton.jit
def along(vector, FIRST_AXIS: tl.constexpr):
    """Lays a vector along the first or the second axis of a matrix."""
    return vector[:, None] if FIRST_AXIS else vector[None, :]


@triton.jit
def open_factor(
    maps,
    operands,
    batch_in_maps,
    SLOT: tl.constexpr,
    first_row,
    end,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    LEFT: tl.constexpr,
    OP: tl.constexpr,
):
    """Returns what `read_factor` needs to read ROWS rows of a factor whose rows stop at `end`."""
    FACTS: tl.constexpr = OP.operands[SLOT]
    operand = operands[SLOT]
    rows = first_row + tl.arange(0, ROWS)
    if FACTS.map_number:
        return _MappedFactor(maps[FACTS.map_number - 1], batch_in_maps[SLOT], first_row)
    elif SLOT != A_SLOT and len(OP.packed):
        return unpack.addresses(operand, first_row, end, ROWS, DEPTH, OP.packed[0])
    elif _is_read_in_words(FACTS, OP):
        words = as_pointer(operand.pointer, tl.int32)
        starts = words + (rows % end).to(tl.int64) * as_multiple_of(operand.row_stride // 4, 4)
        return _WordFactor(starts[:, None] + tl.arange(0, DEPTH // 4)[None, :])
    else:
        end = as_multiple_of(end, FACTS.vector if FACTS.transposed else 0)
        # Rows past the end wrap around, so that the loop needs no masks for them. But if A has few
        # rows, all CTAs would then ask for the same ones many times over, and hold L2 up.
        MASKS_ROWS: tl.constexpr = SLOT == A_SLOT and ROWS <= _FEW_ROWS
        inside = along(rows < end, LEFT) if MASKS_ROWS else True
        rows = source_rows(operands, FACTS, rows, end) if FACTS.index_slot else rows % end
        cols = along(tl.arange(0, DEPTH), not LEFT)
        pointers, k_stride = addresses(operand, FACTS, along(rows, LEFT), cols)
        return _PointerFactor(pointers, k_stride, inside)


@triton.jit
def _read_through_map(factor, k_start, LEFT: tl.constexpr, FACTS: tl.constexpr):
    """This needs no mask, as TMA fills what lies outside the matrix with zeros."""
    if FACTS.transposed:
        outer, inner = k_start, factor.first_row
    else:
        outer, inner = factor.first_row, k_start
    if FACTS.batched:
        x = factor.tensor_map.load([factor.batch, outer, inner])
        x = x.reshape(x.shape[1], x.shape[2])
    else:
        x = factor.tensor_map.load([outer, inner])
    return x.T if FACTS.transposed == LEFT else x


@triton.jit
def _read_words(
    pointers, k_start, k, MASKED: tl.constexpr, CODES: tl.constexpr, DTYPE: tl.constexpr
):
    """Reads 8-bit weights of the type CODES, and returns them as [rows, K] in DTYPE."""
    # `// 16 * 4` counts words, and shows the compiler that they come in runs of 16 bytes.
    inside = tl.arange(0, pointers.shape[1])[None, :] < (k - k_start) // 16 * 4 if MASKED else True
    words = tl.load(pointers + k_start // 16 * 4, inside, 0)
    # Bytes 0 and 1 of a word become one pair of 16-bit values, and bytes 2 and 3 another.
    first = pairs.from_bytes(pairs.pick_bytes(words, 0, 0x4140), CODES, DTYPE)
    second = pairs.from_bytes(pairs.pick_bytes(words, 0, 0x4342), CODES, DTYPE)
    both = tl.join(first, second)
    halves = tl.join(pairs.half(both, 0, DTYPE), pairs.half(both, 1, DTYPE))
    return halves.reshape(words.shape[0], 4 * words.shape[1])


@triton.jit
def read_factor(
    factor,
    SLOT: tl.constexpr,
    k_start,
    k,
    DEPTH: tl.constexpr,
    LEFT: tl.constexpr,
    MASKED: tl.constexpr,
    OP: tl.constexpr,
):
    """Returns DEPTH of K from `k_start` on, in the type that the tensor cores take.

    A read that may reach past K has to be MASKED.
    """
    FACTS: tl.constexpr = OP.operands[SLOT]
    if FACTS.map_number:
        x = _read_through_map(factor, k_start, LEFT, FACTS)
        # A map that loaded less would make the main loop skip some of K, with no other sign.
        tl.static_assert(x.shape[1 if LEFT else 0] == DEPTH, "the map's block is not DEPTH deep")
        return x
    elif SLOT != A_SLOT and len(OP.packed):
        return unpack.weights(factor, k_start, k, DEPTH, LEFT, MASKED, OP.factor, OP.packed[0])
    elif _is_read_in_words(FACTS, OP):
        x = _read_words(factor.pointers, k_start, k, MASKED, FACTS.element, OP.factor)
        return x if LEFT else x.T
    else:
        inside = factor.inside
        if MASKED:
            k_remaining = as_multiple_of(k - k_start, 0 if FACTS.transposed else FACTS.vector)
            inside &= along(tl.arange(0, DEPTH) < k_remaining, not LEFT)
        x = tl.load(factor.pointers + k_start.to(tl.int64) * factor.k_stride, inside, 0.0)
        if OP.precision == "tf32" and FACTS.element == "fp32":
            x = nearest_tf32(x)
        return x if OP.factor == "fp8" else widen(x, FACTS.element).to(type_of(OP.factor))
