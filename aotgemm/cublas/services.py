"""Finds the ops that compute what a call of cuBLAS does: act(alpha * product + beta * c + bias)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import permutations, product

from aotgemm.ir.compose import compose
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Kind, Operand
from aotgemm.ir.program import FIRST_FIELD, Batching, Layout, Product, Program
from aotgemm.ir.steps import STEPS, Use


class Sums(IntEnum):
    """By precision."""

    SHORT = 0
    TF32 = 1
    FULL = 2


@dataclass(frozen=True)
class Service:
    """`blas_service` in templates/cublas/service.h."""

    op: str
    a: Dtype
    w: Dtype
    d: Dtype
    c: Dtype | None
    bias: Dtype | None
    bias_is_optional: bool
    device_scalars: Dtype | None
    alpha: bool
    activation: str | None
    product: Product
    batching: Batching
    layouts: tuple[Layout, ...]
    members: tuple[str, ...]  # of a request, for each field of the op's params

    @property
    def sums(self) -> Sums:
        if self.product.acc == "fp16" or self.product.fast_accum:
            return Sums.SHORT
        return Sums.FULL if self.product.precision == "ieee" else Sums.TF32


def find_services(ops: Iterable[tuple[str, Program, tuple[Layout, ...]]]) -> list[Service]:
    """In the order to try them: the cheapest sums first, and then the shortest epilogues."""
    found = filter(None, (_service(*op) for op in ops))
    return sorted(found, key=lambda each: (each.sums, len(each.members), each.batching != "none"))


def _service(name: str, program: Program, layouts: tuple[Layout, ...]) -> Service | None:
    a, w, d = (operand.dtype for operand in program.operands[:FIRST_FIELD])
    rounds_integers = d == "int32" and not (program.exact or program.in_fp64)
    if program.grouped or program.packing or program.gated or rounds_integers:
        return None
    for uses, activation in product(_linear_steps(program), (None, "relu", "gelu_tanh")):
        steps = [*uses, *([Use(STEPS[activation])] if activation else [])]
        model = compose(steps, a, w, d, program.product, program.batching)
        if _unnamed(model) == _unnamed(program):
            fields = {_member(each): each for each in model.operands[FIRST_FIELD:]}
            types = {member: operand.dtype for member, operand in fields.items()}
            return Service(
                op=name,
                a=a,
                w=w,
                d=d,
                c=types.get("c"),
                bias=types.get("bias"),
                bias_is_optional="bias" in fields and fields["bias"].optional,
                device_scalars=types.get("device_alpha"),
                alpha="alpha" in fields or "device_alpha" in fields,
                activation=activation,
                product=program.product,
                batching=program.batching,
                layouts=layouts,
                members=tuple(fields),
            )
    return None


def _linear_steps(program: Program) -> Iterator[list[Use]]:
    """The lists of steps that could have made the program's fields."""

    def field(kind: Kind) -> Operand | None:
        own = program.operands[FIRST_FIELD:]
        return next((each for each in own if each.kind == kind and not each.scales), None)

    c, bias, scalar = field("matrix"), field("per_col"), field("device_scalar")
    biases = [Use(STEPS["bias"], dtype=bias.dtype, optional=bias.optional)] if bias else []
    if scalar:
        scales = [[Use(STEPS["device_scale"], dtype=scalar.dtype)]]
        adds = [Use(STEPS["device_add_c"], dtype=None if scalar.dtype == "fp32" else scalar.dtype)]
    else:
        scales = [[], [Use(STEPS["scale"])]]
        adds = [Use(STEPS["add_c"], dtype=c.dtype)] if c else []
    for scale, order in product(scales, permutations(adds + biases)):
        yield [*scale, *order]


def _unnamed(program: Program) -> Program:
    return replace(program, operands=tuple(replace(each, name="") for each in program.operands))


def _member(operand: Operand) -> str:
    on_device = operand.kind == "device_scalar" and not operand.scales
    return f"device_{operand.name}" if on_device else operand.name
