"""Finds the ops that compute what a call of cuBLAS does: act(alpha * product + beta * c + bias).

A manifest keeps an op's program, but not the steps that it was made from. So this module composes
each epilogue of that form that the op's fields allow, and compares the result with the program.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import permutations, product

from aotgemm.ir.compose import compose
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Kind, Operand
from aotgemm.ir.program import FIRST_FIELD, Batching, Layout, Product, Program
from aotgemm.ir.steps import STEPS, StepUse

_ACTIVATIONS = (None, "relu", "gelu_tanh")


class Sums(IntEnum):
    """How precisely an op sums its products, from the least precise to the most."""

    SHORT = 0  # sums in fp16, or FP8 with fast accumulation
    TF32 = 1
    FULL = 2


@dataclass(frozen=True)
class Service:
    """An op that can serve calls. It becomes a `blas_service` in templates/cublas/services.c.j2."""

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
    members: tuple[str, ...]  # the member of a request that fills each field of the op's params

    @property
    def sums(self) -> Sums:
        if self.product.acc == "fp16" or self.product.fast_accum:
            return Sums.SHORT
        return Sums.FULL if self.product.precision == "ieee" else Sums.TF32


def find_services(ops: Iterable[tuple[str, Program, tuple[Layout, ...]]]) -> list[Service]:
    """Returns the ops that can serve calls, in the order in which to try them.

    Each of `ops` is a name, a program and the layouts that have fast algos.
    """
    services = []
    for name, program, layouts in ops:
        if service := _as_service(name, program, layouts):
            services.append(service)
    return sorted(services, key=_order_to_try)


def _order_to_try(service: Service) -> tuple[Sums, int, bool]:
    """The cheapest sums come first, then the shortest epilogues, then the ops without a batch."""
    return service.sums, len(service.members), service.batching != "none"


def _as_service(name: str, program: Program, layouts: tuple[Layout, ...]) -> Service | None:
    a, w, d = (operand.dtype for operand in program.operands[:FIRST_FIELD])
    rounds_integers = d == "int32" and not (program.exact or program.in_fp64)
    if program.grouped or program.packing or program.gated or rounds_integers:
        return None
    for linear_steps, activation in product(_possible_linear_steps(program), _ACTIVATIONS):
        steps = list(linear_steps)
        if activation:
            steps.append(StepUse(STEPS[activation]))
        candidate = compose(steps, a, w, d, program.product, program.batching)
        if _without_names(candidate) != _without_names(program):
            continue
        # The spec may have renamed the op's fields, but the candidate's have their default names.
        fields = {_request_member(operand): operand for operand in candidate.operands[FIRST_FIELD:]}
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


def _possible_linear_steps(program: Program) -> Iterator[list[StepUse]]:
    """Yields each list of steps for alpha, C and the bias that could have made the op's fields.

    The scaling by alpha comes first. C and the bias may be added in either order.
    """
    c = _first_field(program, "matrix")
    bias = _first_field(program, "per_col")
    device_scalar = _first_field(program, "device_scalar")

    additions = []
    if device_scalar:
        scalings = [[StepUse(STEPS["device_scale"], dtype=device_scalar.dtype)]]
        dtype = None if device_scalar.dtype == "fp32" else device_scalar.dtype
        additions.append(StepUse(STEPS["device_add_c"], dtype=dtype))
    else:
        scalings = [[], [StepUse(STEPS["scale"])]]
        if c:
            additions.append(StepUse(STEPS["add_c"], dtype=c.dtype))
    if bias:
        additions.append(StepUse(STEPS["bias"], dtype=bias.dtype, optional=bias.optional))

    for scaling, ordered_additions in product(scalings, permutations(additions)):
        yield [*scaling, *ordered_additions]


def _first_field(program: Program, kind: Kind) -> Operand | None:
    """Returns the first field of that kind, apart from the scales of A and W."""
    for operand in program.operands[FIRST_FIELD:]:
        if operand.kind == kind and not operand.scales:
            return operand
    return None


def _without_names(program: Program) -> Program:
    operands = tuple(replace(operand, name="") for operand in program.operands)
    return replace(program, operands=operands)


def _request_member(operand: Operand) -> str:
    """Returns the member of `aotgemm_blas_call` that holds the operand's value."""
    on_device = operand.kind == "device_scalar" and not operand.scales
    return f"device_{operand.name}" if on_device else operand.name
