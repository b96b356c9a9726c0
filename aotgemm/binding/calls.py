"""Turns Python's values into the C arguments of a call. Nothing else fills in those structs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgemm.binding.checkpoint import TENSORS, Checkpoint, format_of
from aotgemm.binding.library import AUTO, Helper, Op
from aotgemm.ir.checkpoint import SCALE_TYPES
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import FIRST_FIELD

ANY_WORKSPACE = 2**64 - 1  # makes a query say what the best algo needs


class Strided(NamedTuple):
    """An operand in device memory, with strides along the axes of its extent."""

    address: int = 0
    row_stride: int = 0
    col_stride: int = 0
    batch_stride: int = 0


class Call:
    """An op's problem and params. Every operand starts as null."""

    def __init__(self, op: Op, shape: Shape) -> None:
        self.op, self.ffi = op, op.library.ffi
        self.problem = self.ffi.new("aotgemm_problem *", shape._asdict())
        self.problem.size = self.ffi.sizeof("aotgemm_problem")
        has_fields = len(op.program.operands) > FIRST_FIELD
        self.params = self.ffi.new(f"{op.name}_params *") if has_fields else self.ffi.NULL

    def set(self, slot: int, value: Strided | float) -> None:
        operand = self.op.program.operands[slot]
        holder = self.problem if slot < FIRST_FIELD else self.params
        setattr(holder, operand.name, _in_c(self.ffi, operand, value))

    def set_workspace(self, address: int, size: int) -> None:
        self.problem.workspace = self.ffi.cast("void *", address)
        self.problem.workspace_bytes = size

    def query(self, stream: int, algo: int = AUTO) -> tuple[int, Any]:
        """The status and the plan."""
        plan, handle = self.ffi.new("aotgemm_plan *"), self.ffi.cast("void *", stream)
        return self.op.query(handle, self.problem, self.params, algo, plan), plan

    def run(self, stream: int, algo: int = AUTO) -> int:
        """Returns the status."""
        args = self.ffi.cast("void *", stream), self.problem, self.params
        return int(self.op.default(*args) if algo == AUTO else self.op.run(*args, algo))


def run_helper(helper: Helper, stream: int, shape: Shape, values: Sequence[Strided | float]) -> int:
    """`values` follow the helper's operands. Returns the status."""
    ffi, named = helper.library.ffi, shape._asdict()
    for operand, value in zip(helper.operands, values, strict=True):
        named[operand.name] = _in_c(ffi, operand, value)
        if operand.passed_as == "strided":
            c_type = "aotgemm_output *" if operand.output else "aotgemm_input *"
            named[operand.name] = ffi.new(c_type, named[operand.name])
    return int(helper.run(ffi.cast("void *", stream), *map(named.get, helper.parameters)))


def run_pack(
    helper: Helper,
    stream: int,
    parts: Sequence[Checkpoint],
    scale_types: Sequence[str],
    shape: Shape,
    packed: int,
) -> int:
    """The parts' tensors are addresses here, and the shape's batch counts the experts."""
    ffi = helper.library.ffi
    structs = ffi.new("aotgemm_checkpoint[]", len(parts))
    for index, (part, scale_type) in enumerate(zip(parts, scale_types, strict=True)):
        fields = vars(part) | {name: ffi.cast("void *", vars(part)[name] or 0) for name in TENSORS}
        fields |= {"format": format_of(part), "scale_type": SCALE_TYPES.get(scale_type, 0)}
        structs[index] = fields | {"size": ffi.sizeof("aotgemm_checkpoint")}
    handle, target = ffi.cast("void *", stream), ffi.cast("void *", packed)
    return int(helper.run(handle, structs, len(parts), shape.n, shape.k, shape.batch, target))


def _in_c(ffi: Any, operand: Operand, value: Strided | float) -> Any:
    if not isinstance(value, Strided):
        return value
    if operand.passed_as == "address":
        return ffi.cast("void *", value.address)
    if operand.by_row_stride:
        value = value._replace(row_stride=value.col_stride)
    return [ffi.cast("void *", value.address), *value[1:]]
