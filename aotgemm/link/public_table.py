"""Works out the entries of the table through which a program finds and calls functions at run time.

templates/public_table.j2 writes them as C, and docs/run-time.md describes the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import FIRST_FIELD, A
from aotgemm.link.tables import HelperTable, OpTable, member_offsets

# The last word of each kind's constant in C, as in AOTGEMM_FIELD_POINTER, by how it is passed.
_FIELD_KINDS = {"address": "POINTER", "float": "FLOAT", "integer": "INTEGER", "cache": "CACHE"}


@dataclass(frozen=True)
class TableField:
    """An `aotgemm_field`."""

    name: str
    kind: str
    dtype: str
    offset: int
    optional: bool


@dataclass(frozen=True)
class TableOp:
    """An op's entry. The ids are those of library.c.j2, where the helpers follow the ops."""

    op: OpTable
    fields: list[TableField]
    packer_id: int | None
    quantizer_id: int | None


@dataclass(frozen=True)
class TableHelper:
    table: HelperTable
    fields: list[TableField]

    @property
    def offsets(self) -> dict[str, int]:
        return {field.name: field.offset for field in self.fields}


def op_entries(
    ops: Sequence[OpTable], helpers: Sequence[HelperTable], library: str
) -> list[TableOp]:
    helpers_by_id = dict(enumerate(helpers, start=len(ops)))
    return [
        TableOp(
            op=op,
            fields=_fields(op.operands[FIRST_FIELD:]),
            packer_id=_packer_id(op, helpers_by_id, library),
            quantizer_id=_quantizer_id(op, helpers_by_id, library),
        )
        for op in ops
    ]


def helper_entry(table: HelperTable) -> TableHelper:
    """A helper's fields are its C parameters, sizes included. A packer has none."""
    if table.helper.kind == "pack":
        return TableHelper(table, fields=[])
    operands = {size: Operand(size, "integer", "int64") for size in Shape._fields}
    operands |= {operand.name: operand for operand in table.operands}
    return TableHelper(table, _fields([operands[name] for name in table.helper.parameters]))


def _fields(operands: Sequence[Operand]) -> list[TableField]:
    fields = []
    for operand, offset in zip(operands, member_offsets(operands), strict=True):
        struct_kind = "OUTPUT" if operand.output else "INPUT"
        field = TableField(
            name=operand.name,
            kind=_FIELD_KINDS.get(operand.passed_as, struct_kind),
            dtype=operand.dtype,
            offset=offset,
            optional=operand.optional,
        )
        fields.append(field)
    return fields


def _packer_id(op: OpTable, helpers: dict[int, HelperTable], library: str) -> int | None:
    """Finds the helper that packs the op's weights.

    Any packer of the same layout would do. The one of the op's own dtype is preferred, because it
    is certain to be built for the op's architectures.
    """
    dtype_names = {
        helper_id: _dtype_name(op, table, library)
        for helper_id, table in helpers.items()
        if table.helper.kind == "pack" and table.operands[0].packing == op.program.packing
    }
    return _id_of_longest(dtype_names)


def _quantizer_id(op: OpTable, helpers: dict[int, HelperTable], library: str) -> int | None:
    """Finds NAME_quantize_DTYPE for the op's dtype."""
    dtype_names = {
        helper_id: _dtype_name(op, table, library)
        for helper_id, table in helpers.items()
        if table.helper.kind == "quantize" and _writes_a_of(op, table)
    }
    return _id_of_longest({helper_id: name for helper_id, name in dtype_names.items() if name})


def _id_of_longest(dtype_names: dict[int, str]) -> int | None:
    """Returns the id of the helper with the longest dtype name, or None if there is no helper.

    An older release's op does not record its dtype. If it is called NAME_x_fast_fp8, that may be
    `fp8` or `fast_fp8`, and this assumes the longer.
    """
    return max(dtype_names, key=lambda helper_id: len(dtype_names[helper_id]), default=None)


def _dtype_name(op: OpTable, helper: HelperTable, library: str) -> str:
    """Returns DTYPE if the two are called NAME_EPILOGUE_DTYPE and NAME_KIND_DTYPE, or else ""."""
    prefix = f"{library}_{helper.helper.kind}_"
    name = helper.name.removeprefix(prefix)
    is_of_op = name == op.dtype_name if op.dtype_name else op.name.endswith(f"_{name}")
    return name if helper.name.startswith(prefix) and is_of_op else ""


def _writes_a_of(op: OpTable, quantizer: HelperTable) -> bool:
    """Whether the quantizer's outputs are the op's A and its scales."""
    outputs = {operand.name: operand for operand in quantizer.operands if operand.output}
    scale_kinds = [operand.kind for operand in op.operands if operand.scales == "a"]
    if set(outputs) != {"a", "a_scale"}:
        return False
    return outputs["a"].dtype == op.operands[A].dtype and scale_kinds == [outputs["a_scale"].kind]
