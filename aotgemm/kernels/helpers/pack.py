"""The packer, NAME_pack_DTYPE. It copies a checkpoint's weights into the packed layout.

A packed matrix can be joined from several *parts*, each of which is some rows of a checkpoint's
matrix. templates/runtime/pack.c checks the parts, and launches this kernel once for each. A CTA
writes one *strip*, which is 16 rows, of one chunk. For e4m3 activations, a row's codes and scales
depend on its largest scale. So there a CTA first finds that, and then writes a whole strip.

For NAME_pack_sorted_DTYPE, the kernel also gets an *order*: the checkpoint's column for each packed
one. That only moves the codes. The sorted columns have their groups in the usual places, so their
scales are read as in any other checkpoint.

ir/weight_formats/base.py describes the layout. Whatever depends on the weight format is in
triton_support/weight_formats.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.formats.launch import Arg, Grid, Launch, Needs
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Operand
from aotgemm.ir.packing import Packing
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import SCRATCH, args_of
from aotgemm.kernels.triton_support import checkpoints
from aotgemm.kernels.triton_support.checkpoints import Place, Source
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.packed import (
    CHUNK_K,
    PANEL_ROWS,
    as_pointer,
    bit_place,
    first_bit,
    fragment_offset,
    neighbours,
    packed_facts,
    panel_of,
    row_major_code_offset,
    row_major_scale_offset,
    scale_offset,
)


class Part(NamedTuple):
    """Which of a checkpoint's weights to pack, and the packed row at which they start."""

    first_row: Any
    row_step: Any
    rows: Any
    first_col: Any
    to_row: Any
    order: Any  # it is null if the columns are not sorted


class Chunk(NamedTuple):
    """The columns that a CTA packs."""

    left: Any  # the first of them, in the packed matrix
    k: Any  # the packed matrix's columns
    first_col: Any  # the checkpoint's column that is the packed matrix's column 0


# The operands that make up a `Source`, in its order.
_SOURCE_TENSORS = ("codes", "scales", "zeros", "g_idx", "global_scale")
_SOURCE_INTEGERS = (
    "format",
    "bits",
    "scale_type",
    "source_n",
    "source_k",
    "group_size",
    "scale_rows",
)
_PART_INTEGERS = ("first_row", "row_step", "rows", "first_col", "to_row")


def define(packing: Packing) -> Helper:
    operands = (
        Operand("packed", "weight", packing.codes, output=True, packing=packing),
        *(Operand(name, "bytes", "int8", optional=True) for name in _SOURCE_TENSORS),
        *(Operand(name, "integer", "int32") for name in (*_SOURCE_INTEGERS, *_PART_INTEGERS)),
        Operand("order", "bytes", "int8", optional=True),
    )
    names = [operand.name for operand in operands]
    return Helper("pack", operands, ("m", "n", "k", "batch", *names))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    """The packer lets no later kernel start early, as that one may take its weights for static."""
    args = [arg for parameter in _arguments(helper).values() for arg in parameter]
    all_args = (*args, *SCRATCH)
    job = Job("triton", __name__, "pack", arch, all_args, (helper,))
    whole_strips = _is_for_fp8(helper)
    launch = Launch(all_args, Grid(1, 0 if whole_strips else CHUNK_K.value, across_k=True))
    return {"triton_16x128": Recipe(((job, launch),), (), Needs())}


def _is_for_fp8(helper: Helper) -> bool:
    packing = helper.operands[0].packing
    return packing is not None and packing.format.mma_type == "e4m3"


def _arguments(helper: Helper) -> dict[str, tuple[Arg, ...]]:
    """Returns the arguments that make up each of the kernel's parameters."""
    by_slot = [args_of(operand, slot, True) for slot, operand in enumerate(helper.operands)]
    single_args = tuple(arg for (arg,) in by_slot[1:])
    return {
        "packed": by_slot[0],
        "source_fields": single_args[: len(Source._fields)],
        "part_fields": single_args[len(Source._fields) :],
        "sizes": (Arg("m"), Arg("k")),  # M counts the strips
    }


def kernel_call(job: Job) -> KernelCall:
    (helper,) = job.details
    constants = {"PACKED": packed_facts(helper.operands[0].packing)}
    kernel = pack_for_fp8 if _is_for_fp8(helper) else pack
    call = KernelCall(kernel, job.arch, _arguments(helper), constants, warps=8)
    if constants["PACKED"].is_row_major:
        call.most_registers = 128  # left to itself, ptxas spills in order to stay at 64
    call.elements = {arg: "int8" for arg in job.args if arg.kind == "pointer"}
    return call


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _place_in_source(part, expert, k, row, col):
    """Returns where a packed weight comes from. The mask says whether it belongs to this part."""
    row_in_part = row - part.to_row
    inside = (row_in_part >= 0) & (row_in_part < part.rows) & (col < k)
    source_row = part.first_row + row_in_part * part.row_step
    source_col = part.first_col + col + 0 * row_in_part  # which gives it the shape of the mask
    return Place(expert, source_row, source_col, inside)


@triton.jit
def _write_codes(
    panel, source, part, expert, k, top, left, to_row, row_scales, PACKED: tl.constexpr
):
    """Rows before the part's belong to an earlier part, and stay. Rows after it become 0.

    `row_scales` are those of the strip, if the codes depend on them, and otherwise None.
    """
    NEIGHBOURS: tl.constexpr = neighbours(PACKED.mma_type)
    TO_LATER_PAIRS: tl.constexpr = 8 if NEIGHBOURS == 2 else 2  # in columns
    # The strip has 8 row pairs, each with 8 fragments in each of 4 threads.
    fragment = tl.arange(0, 256)[:, None]
    in_fragment = tl.arange(0, 8)[None, :]
    fragment_row = top + fragment // 32
    fragment_col = left + fragment % 32 // 4 * 16 + fragment % 4 * NEIGHBOURS
    pair = in_fragment // 2
    second = in_fragment % 2
    rows = fragment_row + pair % 2 * 8
    cols = fragment_col + pair // 2 * TO_LATER_PAIRS + second
    at = _place_in_source(part, expert, k, rows, cols)
    # Only the dtypes that take GPTQ have a sorted function, so no other is ever given an order.
    if checkpoints.takes(PACKED.checkpoint_bits, checkpoints.GPTQ):
        source_cols = checkpoints.sorted_column(part.order, cols, at.col, at.mask)
        at = Place(expert, at.row, source_cols, at.mask)
    code = checkpoints.read_code(source, at, PACKED)
    if row_scales is None:
        code = PACKED.functions.stored_code(code, source, at, PACKED)
    else:
        code = PACKED.functions.stored_code(code, source, at, _by_weight(row_scales), PACKED)
    code = tl.where(at.mask, code, 0)

    if PACKED.bits == 8:
        address = panel + fragment_offset(fragment_row, fragment_col, PACKED.planes[0], PACKED)
        tl.store(address + in_fragment, code.to(tl.int8), rows >= to_row)
    else:
        is_earlier = rows < to_row
        for index in tl.static_range(len(PACKED.planes)):
            _write_plane(panel, code, is_earlier, fragment_row, fragment_col, index, PACKED)


@triton.jit
def _by_weight(by_row):
    """Repeats a value for each row of a strip, as `_write_codes` arranges the weights."""
    by_row_pair = by_row.reshape(2, 8).T
    return by_row_pair.reshape(8, 1, 1, 2, 1).broadcast_to(8, 32, 2, 2, 2).reshape(256, 8)


@triton.jit
def _by_word(values, PLANE: tl.constexpr):
    """Arranges a value for each fragment as [words, the fragments that share a word, threads]."""
    return values.reshape(64 // PLANE.fragments_in_word, PLANE.fragments_in_word, 4)


@triton.jit
def _write_plane(panel, code, is_earlier, row, col, INDEX: tl.constexpr, PACKED: tl.constexpr):
    """Writes the bits that one plane has of `code`, which is [fragments, 8 weights].

    `row` and `col` are those of each fragment's first weight. A word has codes of two rows, and the
    first of those may belong to an earlier part. So the bits that are `is_earlier` are kept.
    """
    PLANE: tl.constexpr = PACKED.planes[INDEX]
    weight = tl.arange(0, 8)[None, :]
    new_bits = tl.zeros_like(code)
    kept_bits = tl.zeros_like(code)
    for bit in tl.static_range(PACKED.bits):
        plane, place = bit_place(weight, bit, PACKED)
        selected = (plane == INDEX).to(tl.int32) << place + first_bit(col, PLANE)
        new_bits |= tl.where((code >> bit & 1) != 0, selected, 0)
        kept_bits |= tl.where(is_earlier, selected, 0)

    # No two weights have a bit in the same place, so adding their bits is the same as or-ing them.
    new_words = tl.sum(_by_word(tl.sum(new_bits, 1), PLANE), 1)
    kept = tl.sum(_by_word(tl.sum(kept_bits, 1), PLANE), 1)
    offsets = tl.min(_by_word(fragment_offset(row, col, PLANE, PACKED), PLANE), 1)
    words = as_pointer(panel + offsets, tl.int32)
    tl.store(words, new_words | tl.load(words, kept != 0, 0) & kept)


@triton.jit
def _write_row_major_codes(panel, source, part, expert, k, top, left, to_row, PACKED: tl.constexpr):
    """Does what `_write_codes` does, for a format whose bytes each have two codes of one row."""
    rows = top + tl.arange(0, 16)[:, None]
    at = _place_in_source(part, expert, k, rows, left + tl.arange(0, CHUNK_K)[None, :])
    code = PACKED.functions.stored_code(
        checkpoints.read_code(source, at, PACKED), source, at, PACKED
    )
    first, second = tl.where(at.mask, code, 0).reshape(16, CHUNK_K // 2, 2).split()
    byte_cols = left // 2 + tl.arange(0, CHUNK_K // 2)[None, :]
    address = panel + row_major_code_offset(rows, byte_cols, PACKED)
    tl.store(address, (first | second << 4).to(tl.int8), rows >= to_row)


@triton.jit
def pack(packed, source_fields, part_fields, sizes, PACKED: tl.constexpr):
    matrices, panel_bytes, _, expert_bytes = packed
    source = Source(*source_fields)
    part = Part(*part_fields)
    strips, k = sizes

    # The CTAs go through a strip's chunks, then through the strips, and then through the experts.
    index = tl.program_id(0)
    chunks = tl.cdiv(k, CHUNK_K)
    to_row = part.to_row.to(tl.int32)
    expert = (index // chunks // strips).to(tl.int64)
    left = index % chunks * CHUNK_K
    top = (to_row // 16 + index // chunks % strips) * 16
    panel = panel_of(matrices + expert * expert_bytes, panel_bytes, top)
    if PACKED.is_row_major:
        _write_row_major_codes(panel, source, part, expert, k, top, left, to_row, PACKED)
    else:
        _write_codes(panel, source, part, expert, k, top, left, to_row, None, PACKED)

    rows = top + tl.arange(0, 16)[:, None]
    cols = left + tl.arange(0, CHUNK_K // PACKED.group)[None, :] * PACKED.group
    if PACKED.is_row_major:
        address = panel + row_major_scale_offset(rows, cols // PACKED.group, PACKED)
    else:
        address = panel + scale_offset(rows, cols, PACKED)
    at = _place_in_source(part, expert, k, rows, cols)
    chunk = Chunk(left, k, part.first_col)
    PACKED.functions.write_scales(address, source, at, chunk, rows >= to_row, PACKED)

    if PACKED.header_bytes:  # only the CTA of a strip's first chunk writes its row scales
        scale = PACKED.functions.row_scale(source, expert)
        header = as_pointer(panel, tl.float32) + rows % PANEL_ROWS
        tl.store(header, scale, rows >= tl.where(left == 0, to_row, top + 16))


@triton.jit
def pack_for_fp8(packed, source_fields, part_fields, sizes, PACKED: tl.constexpr):
    matrices, panel_bytes, _, expert_bytes = packed
    source = Source(*source_fields)
    part = Part(*part_fields)
    strips, k = sizes

    # The CTAs go through the strips, and then through the experts.
    index = tl.program_id(0)
    to_row = part.to_row.to(tl.int32)
    expert = (index // strips).to(tl.int64)
    top = (to_row // 16 + index % strips) * 16
    panel = panel_of(matrices + expert * expert_bytes, panel_bytes, top)
    rows = top + tl.arange(0, 16)[:, None]
    written = rows >= to_row

    row_starts = _place_in_source(part, expert, k, rows, 0)
    row_scales = PACKED.functions.row_scales(source, row_starts, k, PACKED)
    tl.store(as_pointer(panel, tl.float32) + rows % PANEL_ROWS, row_scales, written)

    for left in range(0, k, CHUNK_K):
        _write_codes(panel, source, part, expert, k, top, left, to_row, row_scales, PACKED)
        cols = left + tl.arange(0, CHUNK_K // PACKED.group)[None, :] * PACKED.group
        address = panel + scale_offset(rows, cols, PACKED)
        at = _place_in_source(part, expert, k, rows, cols)
        PACKED.functions.write_scales(address, source, at, row_scales, written, PACKED)
