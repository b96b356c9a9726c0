"""Groups headers into ops, and numbers what the C tables refer to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from aotgemm.formats.signature import Parameter
from aotgemm.ir.program import FIRST_FIELD, Layout, Operand, Program, Shape
from aotgemm.formats.records import CustomRecord, Kernel, OpRecord, Tuned, VariantRecord
from aotgemm.link.render import numbered

_LAYOUTS = get_args(Layout)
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
    tuned: list[tuple[int, Tuned]]  # with the index of its variant; sorted for a binary search


@dataclass(frozen=True)
class CustomTable:
    name: str
    parameters: tuple[Parameter, ...]
    variants: list[CustomRecord]
    algos: dict[str, int]

    @property
    def hints(self) -> list[int]:
        return [parameter.hint for parameter in self.parameters]


def custom_tables(records: Sequence[CustomRecord], prefix: str = "") -> list[CustomTable]:
    by_name: dict[str, list[CustomRecord]] = {}
    for record in sorted(records, key=lambda each: (each.index, each.algo_index, each.arch)):
        by_name.setdefault(prefix + record.name, []).append(record)
    return [
        CustomTable(name, own[0].parameters, own, numbered(record.algo for record in own))
        for name, own in by_name.items()
    ]


def op_tables(records: Sequence[tuple[OpRecord, VariantRecord]], prefix: str) -> list[OpTable]:
    by_op: dict[OpRecord, list[VariantRecord]] = {}
    for op, variant in sorted(
        records, key=lambda r: (r[0].index, r[1].index, r[1].arch, _LAYOUTS.index(r[1].layout))
    ):
        by_op.setdefault(op, []).append(variant)
    return [
        OpTable(
            prefix + op.name,
            op.program,
            op.shapes,
            op.layouts,
            op.quantizes,
            _fields(op.program.operands[FIRST_FIELD:]),
            variants,
            algos=numbered(variant.algo for variant in variants),
            kernels=numbered(kernel for variant in variants for kernel in variant.kernels),
            tuned=sorted(
                ((i, tuned) for i, variant in enumerate(variants) for tuned in variant.tuned),
                key=lambda pair: (pair[1].m, pair[1].n, pair[1].k, pair[1].batch),
            ),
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
