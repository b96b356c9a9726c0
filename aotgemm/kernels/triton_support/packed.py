"""Tells a Triton kernel about a weight format, and finds the places of codes and scales.

ir/weight_formats/base.py describes the layout, and defines panels, chunks and fragments.
"""

import importlib
from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.ir.packing import Packing
from aotgemm.ir.weight_formats import base, planes
from aotgemm.kernels.triton_support import gguf_blocks

IMPORTED_BY_NAME = "aotgemm.kernels.triton_support.weight_formats"  # see compile/cache.py

PANEL_ROWS = tl.constexpr(planes.PANEL_ROWS)
CHUNK_K = tl.constexpr(planes.CHUNK_K)
_THREADS = tl.constexpr(planes.THREADS)


class PackedFacts(NamedTuple):
    """A `WeightFormat` as a kernel's constant `PACKED`. Triton takes a tuple, but no other object.

    Apart from the last four, the fields are the format's attributes of the same names.
    """

    bits: int
    planes: tuple[planes.Plane, ...]
    middle_code: int
    group: int
    zero_points: str
    mma_type: str
    scale_type: str
    scale_bytes: int
    group_bytes: int
    code_bytes: int
    row_pair_bytes: int
    chunk_bytes: int
    header_bytes: int
    is_row_major: bool
    bit_moves: base.BitMoves
    # For each bit of a code, a number with a byte for each of a fragment's 8 weights. The byte says
    # where that weight's bit is stored, as 32 times the plane plus the place in the word.
    bit_places: tuple[int, ...]
    checkpoint_bits: int  # bit f is set if the format takes checkpoints of format f
    gguf_types: tuple[gguf_blocks.GgufType, ...]  # the ones among those checkpoints
    functions: Any  # the format's `TritonFunctions`, or for e4m3 its `Fp8Functions`


def packed_facts(packing: Packing) -> PackedFacts:
    weight_format = packing.format
    attributes = {name: getattr(weight_format, name) for name in PackedFacts._fields[:-4]}
    by_weight = [
        weight_format.stored_bits(pair, second) for pair in range(4) for second in (False, True)
    ]
    bit_places = tuple(
        int.from_bytes([32 * bit.plane + bit.place for bit in stored], "little")
        for stored in zip(*by_weight, strict=True)
    )
    module = importlib.import_module(f"{IMPORTED_BY_NAME}.{weight_format.file_name}")
    return PackedFacts(
        **attributes,
        bit_places=bit_places,
        checkpoint_bits=sum(1 << checkpoint for checkpoint in weight_format.checkpoints),
        gguf_types=gguf_blocks.types_among(weight_format.checkpoints),
        functions=module.FUNCTIONS,
    )


@triton.constexpr_function
def neighbours(mma_type):
    """Returns how many neighbouring weights of a row are in one of a thread's registers."""
    return 4 if mma_type == "e4m3" else 2


@triton.jit
def panel_of(matrix, panel_bytes, row):
    """Returns the address of the panel that has this row."""
    return matrix + (row // PANEL_ROWS).to(tl.int64) * panel_bytes


@triton.jit
def _chunk_offset(col, PACKED: tl.constexpr):
    return PACKED.header_bytes + tl.cast(col // CHUNK_K, tl.int64) * PACKED.chunk_bytes


@triton.jit
def _row_pair(row):
    """Rows r and r + 8 of a strip of 16 are a row pair, so a panel has 32 of those."""
    return row % PANEL_ROWS // 16 * 8 + row % 8


@triton.jit
def fragment_offset(row, col, PLANE: tl.constexpr, PACKED: tl.constexpr):
    """Returns the offset in its panel of the first word that has this weight's fragment.

    PLANE is one of the format's `planes`.
    """
    PER_RUN: tl.constexpr = PLANE.run_bytes // PLANE.bits
    NEIGHBOURS: tl.constexpr = neighbours(PACKED.mma_type)
    thread = _row_pair(row) * 4 + col % (4 * NEIGHBOURS) // NEIGHBOURS
    number = col % CHUNK_K // 16
    run = (number // PER_RUN * _THREADS + thread) * PLANE.run_bytes
    if PLANE.fragments_in_word == 1:
        in_plane = run + number % PER_RUN * PLANE.bits
    else:
        in_plane = run + number % PER_RUN // PLANE.fragments_in_word * 4
    return _chunk_offset(col, PACKED) + (PLANE.start + in_plane)


@triton.jit
def first_bit(col, PLANE: tl.constexpr):
    """Returns where the bits of this column's fragment start in each half of its word."""
    return col // 16 % PLANE.fragments_in_word * 4 * PLANE.bits


@triton.jit
def bit_place(weight, BIT: tl.constexpr, PACKED: tl.constexpr):
    """Returns the plane, and the place in the word, of one bit of a code that is narrower than a
    byte. `weight` counts the weights of a fragment, from 0 to 7."""
    places = tl.full(weight.shape, PACKED.bit_places[BIT], tl.int64)
    place = (places >> 8 * weight & 0xFF).to(tl.int32)
    return place // 32, place % 32


@triton.jit
def scale_offset(row, col, PACKED: tl.constexpr):
    """Returns the offset in its panel of this weight's scale. A zero point is 4 bytes further."""
    group = col % CHUNK_K // PACKED.group
    if PACKED.scale_bytes == 2:
        in_row_pair = group * PACKED.group_bytes
    else:
        in_row_pair = group // 2 * 4 + group % 2
    start = _chunk_offset(col, PACKED) + PACKED.code_bytes + _row_pair(row) * PACKED.row_pair_bytes
    return start + in_row_pair + row % 16 // 8 * 2


@triton.jit
def row_major_code_offset(row, byte, PACKED: tl.constexpr):
    """Returns the offset in its panel of one of a row's bytes of codes, in a row-major format."""
    ROW_BYTES: tl.constexpr = CHUNK_K // 2
    chunk = PACKED.header_bytes + tl.cast(byte // ROW_BYTES, tl.int64) * PACKED.chunk_bytes
    return chunk + (row % PANEL_ROWS * ROW_BYTES + byte % ROW_BYTES)


@triton.jit
def row_major_scale_offset(row, group, PACKED: tl.constexpr):
    """Returns the offset in its panel of the scale of one of a row's groups, in such a format."""
    GROUPS: tl.constexpr = CHUNK_K // PACKED.group
    chunk = PACKED.header_bytes + tl.cast(group // GROUPS, tl.int64) * PACKED.chunk_bytes
    return chunk + (PACKED.code_bytes + row % PANEL_ROWS * GROUPS + group % GROUPS)


@triton.jit
def as_pointer(address, TYPE: tl.constexpr):
    return address.to(tl.pointer_type(TYPE), bitcast=True)
