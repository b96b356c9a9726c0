"""Turns addresses and numbers into the C arguments of a call, and makes the call.

No other module fills in the C structs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgemm.binding.checkpoint import TENSORS, Checkpoint, format_of
from aotgemm.binding.library import AUTO, Helper, Op
from aotgemm.ir.checkpoint import SCALE_TYPES
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import FIRST_FIELD

# With this as the size of the workspace, a query reports what the best algo needs.
ANY_WORKSPACE = 2**64 - 1


class Strided(NamedTuple):
    """An operand in device memory, with strides along the axes of its extent."""

    address: int = 0
    row_stride: int = 0
    col_stride: int = 0
    batch_stride: int = 0


class Call:
    """The `problem` and `params` structs of one call of an op. Every operand starts as null."""

    def __init__(self, op: Op, shape: Shape) -> None:
        self.op = op
        self.ffi = op.library.ffi
        self.problem = self.ffi.new("aotgemm_problem *", shape._asdict())
        self.problem.size = self.ffi.sizeof("aotgemm_problem")
        has_fields = len(op.program.operands) > FIRST_FIELD
        self.params = self.ffi.new(f"{op.name}_params *") if has_fields else self.ffi.NULL

    def set(self, slot: int, value: Strided | float) -> None:
        operand = self.op.program.operands[slot]
        struct = self.problem if slot < FIRST_FIELD else self.params
        setattr(struct, operand.name, _c_value(self.ffi, operand, value))

    def set_workspace(self, address: int, size: int) -> None:
        self.problem.workspace = self.ffi.cast("void *", address)
        self.problem.workspace_bytes = size

    def query(self, stream: int, algo: int = AUTO) -> tuple[int, Any]:
        """Asks what the call would do, and returns the status and the `aotgemm_plan`."""
        plan = self.ffi.new("aotgemm_plan *")
        c_stream = self.ffi.cast("void *", stream)
        status = self.op.query(c_stream, self.problem, self.params, algo, plan)
        return status, plan

    def workspace_used(self, stream: int, algo: int, available: int) -> int:
        """The bytes of workspace that an algo uses if it is offered that many. That is never less
        than it cannot do without, and it is 0 if the algo does not take the call."""
        lent = self.problem.workspace_bytes
        self.problem.workspace_bytes = available
        _, plan = self.query(stream, algo)
        self.problem.workspace_bytes = lent
        return int(plan.workspace_bytes)

    def would_relay(self, stream: int, algo: int) -> bool:
        """Whether the algo relays its last tiles, if it gets the workspace for that."""
        required = self.workspace_used(stream, algo, available=0)
        return self.workspace_used(stream, algo, available=ANY_WORKSPACE) > required

    def run(self, stream: int, algo: int = AUTO) -> int:
        """Enqueues the op, and returns the status."""
        c_stream = self.ffi.cast("void *", stream)
        if algo == AUTO:
            return int(self.op.default(c_stream, self.problem, self.params))
        return int(self.op.run(c_stream, self.problem, self.params, algo))


def run_helper(helper: Helper, stream: int, shape: Shape, values: Sequence[Strided | float]) -> int:
    """Enqueues a helper, and returns the status. `values` are in the order of its operands."""
    ffi = helper.library.ffi
    args_by_name: dict[str, Any] = shape._asdict()
    for operand, value in zip(helper.operands, values, strict=True):
        c_value = _c_value(ffi, operand, value)
        if operand.passed_as == "strided":  # A helper takes these structs by pointer.
            c_type = "aotgemm_output *" if operand.output else "aotgemm_input *"
            c_value = ffi.new(c_type, c_value)
        elif operand.passed_as == "cache":
            c_value = ffi.new("aotgemm_cache *", c_value)
        args_by_name[operand.name] = c_value
    args = [args_by_name.get(name) for name in helper.parameters]
    return int(helper.run(ffi.cast("void *", stream), *args))


def run_pack(
    helper: Helper,
    stream: int,
    parts: Sequence[Checkpoint],
    scale_types: Sequence[str],
    shape: Shape,
    packed: int,
    order: int | None = None,
) -> int:
    """Enqueues a packer that writes to the address `packed`, and returns the status.

    Here the tensors of `parts` are addresses instead of arrays, so `scale_types` has to give the
    type of each part's scales. The batch of `shape` is the number of experts. With the address of
    an `order`, this calls the packer's sorted function.
    """
    ffi = helper.library.ffi
    structs = ffi.new("aotgemm_checkpoint[]", len(parts))
    for index, (part, scale_type) in enumerate(zip(parts, scale_types, strict=True)):
        fields = dict(vars(part))
        for tensor in TENSORS:
            fields[tensor] = ffi.cast("void *", fields[tensor] or 0)
        fields["format"] = format_of(part)
        fields["scale_type"] = SCALE_TYPES.get(scale_type, 0)
        fields["size"] = ffi.sizeof("aotgemm_checkpoint")
        structs[index] = fields
    c_stream = ffi.cast("void *", stream)
    c_packed = ffi.cast("void *", packed)
    args = (c_stream, structs, len(parts), shape.n, shape.k, shape.batch, c_packed)
    if order is None:
        return int(helper.run(*args))
    assert helper.sorted_name
    return int(getattr(helper.library.c, helper.sorted_name)(*args, ffi.cast("int32_t *", order)))


def _c_value(ffi: Any, operand: Operand, value: Strided | float) -> Any:
    """Returns what cffi takes for the operand: a number, a pointer, or a struct's members."""
    if not isinstance(value, Strided):
        return value
    pointer = ffi.cast("void *", value.address)
    if operand.passed_as == "address":
        return pointer
    # W's row scales run along the columns of their extent, but C steps through them by row_stride.
    row_stride = value.col_stride if operand.by_row_stride else value.row_stride
    return [pointer, row_stride, value.col_stride, value.batch_stride]
