"""Describes one matrix of a quantized checkpoint, as a library's pack function takes it."""

from dataclasses import dataclass, fields, replace
from typing import Any

from aotgemm.binding.scalars import as_integer
from aotgemm.errors import InputError, unknown
from aotgemm.ir.checkpoint import GGUF_BLOCKS, Format
from aotgemm.ir.packing import Packing

# The fields of a Checkpoint that hold arrays.
TENSORS = ("codes", "scales", "zeros", "g_idx", "global_scale")


@dataclass(frozen=True)
class Checkpoint:
    """One matrix of a quantized checkpoint, with the fields of C's `aotgemm_checkpoint`.

    The tensors are arrays on the GPU, and `format` is a name such as "gptq" or "gguf_q4_k". There
    is no `scale_type`, as the array `scales` has a type.
    """

    format: str
    n: int
    k: int
    codes: Any
    scales: Any = None
    zeros: Any = None
    g_idx: Any = None
    global_scale: Any = None
    group_size: int = 0
    bits: int = 0
    scale_rows: int = 0
    first_row: int = 0
    row_step: int = 0
    rows: int = 0
    first_col: int = 0
    act_order: bool = False


def checked_part(name: str, part: Any) -> Checkpoint:
    """Returns the user's part with plain integers. A GGUF reader gives NumPy's, for example."""
    if not isinstance(part, Checkpoint):
        raise InputError(f"{name} has to be a Checkpoint, and it is a {type(part).__name__}")
    if not isinstance(part.format, str):
        raise InputError(f"{name}.format has to be a string, and it is {part.format!r}")
    # C takes no size that needs more than 32 bits.
    integers: dict[str, Any] = {
        field.name: as_integer(f"{name}.{field.name}", getattr(part, field.name), bits=32)
        for field in fields(Checkpoint)
        if field.type is int
    }
    return replace(part, **integers, act_order=bool(part.act_order))


def format_of(part: Checkpoint) -> Format:
    formats = {member.name.lower(): member for member in Format}
    name = part.format.lower().replace("-", "_")
    if name not in formats:
        raise InputError(unknown("format", part.format, formats))
    return formats[name]


def rows_of(part: Checkpoint) -> int:
    """Returns how many rows the part selects. With `rows` of 0, it goes on to the matrix's end."""
    return part.rows or len(range(part.first_row, part.n, part.row_step or 1))


def tensor_bytes(part: Checkpoint, packing: Packing, scale_bytes: int) -> dict[str, int]:
    """Returns the size that each tensor of the part's format has for one expert.

    The C function gets only pointers, so only the Python side can check these sizes.
    """
    part_format = format_of(part)
    n, k = part.n, part.k
    if part_format in GGUF_BLOCKS:
        block_weights, block_bytes = GGUF_BLOCKS[part_format]
        return {"codes": n * k // block_weights * block_bytes}
    if part_format in (Format.MXFP4, Format.NVFP4, Format.NVFP4_DIVIDED):
        group_size = 32 if part_format == Format.MXFP4 else 16
        return {"codes": n * k // 2, "scales": n * k // group_size, "global_scale": 4}

    group_size = part.group_size or packing.group_size
    groups_per_row = _ceil_div(k, group_size) if group_size > 0 else 1
    rows_of_scales = _ceil_div(n, max(part.scale_rows, 1))
    all_scales_bytes = rows_of_scales * groups_per_row * scale_bytes
    if part_format == Format.PLAIN:
        return {
            "codes": n * k,
            "scales": all_scales_bytes,
            "zeros": all_scales_bytes,
            "g_idx": k * 4,
        }

    # The other formats keep their codes in 32-bit words: AWQ along N, and the rest along K.
    bits = 4 if part_format == Format.AWQ else part.bits or packing.bits
    codes_per_word = 8 if bits == 4 else 4
    if part_format == Format.AWQ:
        code_words = _ceil_div(n, codes_per_word) * k
    else:
        code_words = n * _ceil_div(k, codes_per_word)
    zero_point_words = _ceil_div(n, codes_per_word) * groups_per_row
    return {
        "codes": code_words * 4,
        "scales": all_scales_bytes,
        "zeros": zero_point_words * 4,
        "g_idx": k * 4,
    }


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
