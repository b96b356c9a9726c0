"""Emits the branches and loops that happen at run time, and a few integer operations.

The kernel is traced as plain Python, so its `if` and `for` happen at compile time, and it can be
made of ordinary objects. A value that is made inside `with when(...)` or `with loop(...)` must not
be used after that block. `fold`, `if_else_values` and `unless` are the forms that return
values.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cutlass import Boolean, Int32, Numeric, Uint32
from cutlass._mlir import ir
from cutlass._mlir.dialects import arith, scf
from cutlass.cutlass_dsl import LoopUnroll


@contextmanager
def when(condition: Boolean | bool) -> Iterator[None]:
    """A run-time `if`. For Python's True, it emits the body with no branch."""
    if condition is True:
        yield
        return
    branch = scf.IfOp(Boolean(condition).ir_value(), [], has_else=False)
    with ir.InsertionPoint(branch.then_block):
        yield
        scf.YieldOp([])


def if_else(condition: Boolean, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    """A run-time `if` with an `else`."""
    branch = scf.IfOp(condition.ir_value(), [], has_else=True)
    for block, body in ((branch.then_block, then), (branch.else_block, otherwise)):
        with ir.InsertionPoint(block):
            body()
            scf.YieldOp([])


def switch(value: Int32, cases: Sequence[int], body: Callable[[int], None]) -> None:
    """Emits `body(case)` for each of the ascending cases, and a binary search that runs the one
    that equals `value`. For a value outside their range, it runs the nearest."""
    if len(cases) == 1:
        body(cases[0])
        return
    half = len(cases) // 2
    if_else(
        value < cases[half],
        then=lambda: switch(value, cases[:half], body),
        otherwise=lambda: switch(value, cases[half:], body),
    )


@contextmanager
def loop(start: Int32 | int, stop: Int32 | int, stride: Int32 | int = 1) -> Iterator[Int32]:
    """A run-time `for i in range(start, stop, stride)`, which is never unrolled."""
    body = scf.ForOp(*(Int32(bound).ir_value() for bound in (start, stop, stride)))
    body.attributes["loop_annotation"] = LoopUnroll(count=1)
    with ir.InsertionPoint(body.body):
        yield Int32(body.induction_variable)
        scf.YieldOp([])


def fold(
    start: int,
    stop: Int32,
    stride: int,
    values: Sequence[Numeric],
    update: Callable[[Int32, Sequence[Numeric]], Sequence[Numeric]],
) -> list[Numeric]:
    """A loop that carries values: each iteration does `values = update(i, values)`."""
    bounds = (Int32(bound).ir_value() for bound in (start, stop, stride))
    body = scf.ForOp(*bounds, [value.ir_value() for value in values])
    body.attributes["loop_annotation"] = LoopUnroll(count=1)
    with ir.InsertionPoint(body.body):
        so_far = [type(old)(new) for old, new in zip(values, body.inner_iter_args, strict=True)]
        updated = update(Int32(body.induction_variable), so_far)
        scf.YieldOp([value.ir_value() for value in updated])
    return [type(old)(new) for old, new in zip(values, body.results, strict=True)]


def if_else_values(
    condition: Boolean,
    types: Sequence[type[Numeric]],
    then: Callable[[], Sequence[Numeric]],
    otherwise: Callable[[], Sequence[Numeric]],
) -> list[Numeric]:
    """A run-time `then() if condition else otherwise()`. Both give values of these types."""
    branch = scf.IfOp(condition.ir_value(), [kind.mlir_type for kind in types], has_else=True)
    for block, compute in ((branch.then_block, then), (branch.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.YieldOp([value.ir_value() for value in compute()])
    return [kind(result) for kind, result in zip(types, branch.results, strict=True)]


def unless(
    condition: Boolean, known: Sequence[Int32], compute: Callable[[], Sequence[Int32]]
) -> list[Int32]:
    """A run-time `known if condition else compute()`. `compute` runs only if it is needed."""
    return if_else_values(condition, [Int32] * len(known), then=lambda: known, otherwise=compute)


def select(condition: Boolean, yes: Numeric, no: Numeric) -> Numeric:
    return type(yes)(arith.select(condition.ir_value(), yes.ir_value(), no.ir_value()))


def divide(value: Int32, by: Int32 | int) -> tuple[Int32, Int32]:
    """divmod of values that are not negative; unsigned division takes fewer instructions."""
    quotient = Int32(Uint32(value) // Uint32(by))
    return quotient, value - quotient * by


def ceil_div(value: Int32, by: Int32 | int) -> Int32:
    return divide(value + (by - 1), by)[0]
