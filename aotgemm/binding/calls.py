"""Turns Python's values into the C arguments of a call. Nothing else fills in those structs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgemm.binding.library import AUTO, Op, Quantizer
from aotgemm.ir.program import FIRST_FIELD, Shape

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
        operand, field = self.op.program.operands[slot], value
        if isinstance(value, Strided):
            if operand.by_row_stride:
                value = value._replace(row_stride=value.col_stride)
            is_pointer = operand.kind == "offsets"
            field = (
                self.ffi.cast("int32_t *", value.address)
                if is_pointer
                else _struct(self.ffi, value)
            )
        setattr(self.problem if slot < FIRST_FIELD else self.params, operand.name, field)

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


def quantize(quantizer: Quantizer, stream: int, m: int, k: int, values: Sequence[Strided]) -> int:
    """`values` follow the quantizer's operands. Returns the status."""
    ffi = quantizer.library.ffi
    x, a_scale, a = (
        ffi.new("aotgemm_output *" if operand.output else "aotgemm_input *", _struct(ffi, value))
        for operand, value in zip(quantizer.operands, values, strict=True)
    )
    return int(quantizer.run(ffi.cast("void *", stream), m, k, x, a, a_scale))


def _struct(ffi: Any, value: Strided) -> Any:
    return [ffi.cast("void *", value.address), *value[1:]]
