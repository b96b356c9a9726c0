"""A checkpoint's tensors for one matrix, as the pack function takes them."""

from dataclasses import dataclass
from typing import Any

from aotgemm.errors import InputError, unknown
from aotgemm.ir.checkpoint import GGUF_BLOCKS, Format
from aotgemm.ir.packing import Packing

TENSORS = ("codes", "scales", "zeros", "g_idx", "global_scale")


@dataclass(frozen=True)
class Checkpoint:
    """The fields of C's `aotgemm_checkpoint`. The tensors are arrays on the GPU, and `format` is a
    name such as "gptq" or "gguf_q4_k". The scales' type is their array's."""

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


def format_of(part: Checkpoint) -> Format:
    names = {each.name.lower(): each for each in Format}
    if (name := part.format.lower().replace("-", "_")) not in names:
        raise InputError(unknown("format", part.format, names))
    return names[name]


def rows_of(part: Checkpoint) -> int:
    return part.rows or len(range(part.first_row, part.n, part.row_step or 1))


def tensor_bytes(part: Checkpoint, packing: Packing, scale_bytes: int) -> dict[str, int]:
    """What each tensor has for one expert. C has only pointers, and so cannot check that."""

    def count(size: int, per: int) -> int:
        return -(-size // per)

    kind, n, k = format_of(part), part.n, part.k
    if kind in GGUF_BLOCKS:
        weights, size = GGUF_BLOCKS[kind]
        return {"codes": n * k // weights * size}
    if kind in (Format.MXFP4, Format.NVFP4, Format.NVFP4_DIVIDED):
        group = 32 if kind == Format.MXFP4 else 16
        return {"codes": n * k // 2, "scales": n * k // group, "global_scale": 4}
    group = part.group_size or packing.group_size
    groups = count(k, group) if group > 0 else 1
    scales = count(n, max(part.scale_rows, 1)) * groups * scale_bytes
    if kind == Format.PLAIN:
        return {"codes": n * k, "scales": scales, "zeros": scales}
    in_word = 8 if kind == Format.AWQ or (part.bits or packing.bits) == 4 else 4
    words = count(n, in_word) * k if kind == Format.AWQ else n * count(k, in_word)
    zeros = count(n, in_word) * groups * 4
    return {"codes": words * 4, "scales": scales, "zeros": zeros, "g_idx": k * 4}
