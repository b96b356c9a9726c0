"""Groups headers into ops, and numbers what the C tables refer to."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aotgemm.epilogue.program import FIRST_FIELD, Layout, Operand, Program, Shape
from aotgemm.link.directives import Header
from aotgemm.link.records import Kernel, OpRecord, Tuned, VariantRecord

H = TypeVar("H", bound=Hashable)

_SHAPES = {
    "weight": "[n,k]",
    "matrix": "[m,n]",
    "per_row": "[m]",
    "per_col": "[n]",
    "a_blocks": "[m,ceil(k/128)]",
    "w_blocks": "[ceil(n/128),ceil(k/128)]",
}


@dataclass(frozen=True)
class Field:
    """A member of a params struct."""

    name: str
    c_type: str
    offset: int
    remark: str


@dataclass(frozen=True)
class OpTable:
    name: str
    program: Program
    shapes: tuple[Shape, ...]
    layouts: tuple[Layout, ...]
    quantizes: bool
    fields: list[Field]
    variants: list[VariantRecord]
    algos: dict[str, int]
    kernels: dict[Kernel, int]
    tuned: list[tuple[int, Tuned]]  # with the index of its variant


def numbered(items: Iterable[H]) -> dict[H, int]:
    return {item: index for index, item in enumerate(dict.fromkeys(items))}


def op_tables(headers: Sequence[Header]) -> list[OpTable]:
    by_op: dict[OpRecord, list[VariantRecord]] = {}
    for header in sorted(headers, key=lambda h: (h.op.index, h.variant.index, h.variant.arch)):
        by_op.setdefault(header.op, []).append(header.variant)
    return [
        OpTable(
            op.name,
            op.program,
            op.shapes,
            op.layouts,
            op.quantizes,
            _fields(op.program.operands[FIRST_FIELD:]),
            variants,
            algos=numbered(variant.algo for variant in variants),
            kernels=numbered(kernel for variant in variants for kernel, _ in variant.launches),
            tuned=[(i, tuned) for i, variant in enumerate(variants) for tuned in variant.tuned],
        )
        for op, variants in by_op.items()
    ]


def _fields(operands: Sequence[Operand]) -> list[Field]:
    fields, offset = [], 0
    for operand in operands:
        if operand.kind == "scalar":
            c_type, size, remark = "float", 4, "by value"
        elif operand.kind == "offsets":
            c_type, size, remark = "const int32_t *", 8, "[batch + 1], on the device"
        else:
            c_type, size = "aotgemm_output" if operand.output else "aotgemm_input", 32
            remark = f"{operand.dtype} {_SHAPES.get(operand.kind, '[1]')}"
            remark += ", by row_stride" if operand.by_row_stride else ""
            remark += ", may be null" if operand.optional else ""
            offset += -offset % 8
        fields.append(Field(operand.name, c_type, offset, remark))
        offset += size
    return fields
