"""These are the problems that `verify` gives an op, in addition to the spec's shapes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from aotgemm.check.patterns import Values
from aotgemm.check.placement import Placement
from aotgemm.ir.microscaling import codes_in_element
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import A, D, Layout, Program


@dataclass(frozen=True)
class Trial:
    """The description of a case. Unlike the case itself, it needs no GPU."""

    shape: Shape
    placement: Placement = "packed"
    # These operands, by name, are not made up. Each is a number, a 2-D pattern, or None for null.
    given: Mapping[str, Any] = field(default_factory=dict)
    layout: Layout = "mk_nk"
    column_major: Collection[str] = ()  # the names of the operands that are column-major
    broadcast: Collection[str] = ()  # the names of the operands that have no batch stride
    values: Values = "normal"
    in_place: tuple[int, int] | None = None  # the slots of an output and an input in one buffer


# Every algo takes these two shapes. The large one has several tiles for each persistent CTA.
ALIGNED = Shape(144, 272, 528, 4)
LARGE = Shape(2896, 5008, 336, 3)

RAGGED: tuple[tuple[Shape, Placement], ...] = (
    (Shape(1, 80, 144, 2), "padded"),
    (Shape(7, 1008, 912, 5), "padded"),
    (Shape(129, 264, 520, 4), "padded"),
    (ALIGNED, "padded"),
    (Shape(5, 8, 8, 1), "packed"),
    (Shape(16, 16, 16, 300), "packed"),
    (Shape(4, 16, 0, 2), "packed"),
    (LARGE, "padded"),
    (Shape(7, 77, 203, 3), "padded"),
    (Shape(129, 1000, 1003, 2), "padded"),
    (Shape(129, 1001, 1000, 7), "padded"),
    (Shape(70, 333, 256, 2), "packed"),
    (Shape(67, 131, 99, 4), "unaligned"),
    (Shape(150, 272, 1001, 2), "packed"),
    (Shape(33, 200, 72, 3), "transposed"),
)

_OTHER_VALUES: tuple[tuple[Shape, Placement, Values], ...] = (
    (ALIGNED, "padded", "wide"),
    (ALIGNED, "padded", "special"),
    (Shape(67, 131, 99, 2), "unaligned", "special"),
    (Shape(129, 1001, 1003, 2), "padded", "exact"),
    (Shape(16, 272, 16400, 2), "packed", "exact"),
    (Shape(16, 131088, 48, 1), "packed", "exact"),  # a vocabulary, for the row reductions
    (LARGE, "packed", "exact"),
)


def trials(program: Program, layouts: tuple[Layout, ...]) -> Iterator[Trial]:
    for layout in layouts:
        yield from ragged(program, layout)
        for shape, placement, values in _OTHER_VALUES:
            # With spans, the reference works on all N columns. For a vocabulary that takes seconds.
            reference_is_slow = shape.n >= 10**5 and program.span > 1
            if program.reductions or not reference_is_slow:
                yield Trial(
                    widened_for_4_bits(shape, program), placement, layout=layout, values=values
                )
    for make_trials in (_with_null_pointers, _with_unread_operands, _in_place):
        for trial in make_trials(program):
            yield replace(trial, shape=widened_for_4_bits(trial.shape, program), layout=layouts[0])


def widened_for_4_bits(shape: Shape, program: Program) -> Shape:
    """Doubles an even K if A has two codes in a byte, and an even N if D has.

    The shapes here are chosen for how their rows are aligned in types of a byte or more. This
    keeps those alignments, while the odd sizes test rows that end in half a byte.
    """
    k_factor = 1 if shape.k % 2 else codes_in_element(program.operands[A].dtype)
    n_factor = 1 if shape.n % 2 else codes_in_element(program.operands[D].dtype)
    return shape._replace(n=shape.n * n_factor, k=shape.k * k_factor)


def ragged(program: Program, layout: Layout) -> Iterator[Trial]:
    """Yields the RAGGED shapes. Every second one has column-major scales, and in every third one
    half of the inputs are broadcast."""
    inputs = [operand.name for operand in program.operands if not operand.output]
    for number, (shape, placement) in enumerate(RAGGED):
        column_major = ("a_scale", "w_scale", "up_w_scale") if number % 2 else ()
        broadcast = inputs[number % 2 :: 2] if number % 3 == 1 else ()
        shape = widened_for_4_bits(shape, program)
        yield Trial(shape, placement, layout=layout, column_major=column_major, broadcast=broadcast)


def _with_null_pointers(program: Program) -> Iterator[Trial]:
    """Leaves out each optional operand in turn, and then all optional inputs at once."""
    optional = [operand for operand in program.operands if operand.optional]
    for operand in optional:
        yield Trial(ALIGNED, "padded", given={operand.name: None})
    optional_inputs = [operand.name for operand in optional if not operand.output]
    if len(optional_inputs) > 1:
        yield Trial(ALIGNED, "padded", given=dict.fromkeys(optional_inputs))


def _with_unread_operands(program: Program) -> Iterator[Trial]:
    """Sets to 0 each scalar that switches an operand off, and makes that operand NaN or null."""
    operands = program.operands
    for operand in operands:
        if operand.unread_if_zero is not None:
            switch = operands[operand.unread_if_zero].name
            for unread in (np.nan, None):
                yield Trial(ALIGNED, "padded", given={switch: 0, operand.name: unread})
    for node in program.nodes:
        if node.op == "mul_or_0":
            switch, ignored = (operands[program.nodes[i].slot].name for i in node.inputs)
            yield Trial(ALIGNED, "padded", given={switch: 0, ignored: np.nan})


def _in_place(program: Program) -> Iterator[Trial]:
    """Lets each output matrix overwrite each input matrix of its type, unless it is scattered."""
    outputs = program.slots("matrix", output=True)
    inputs = program.slots("matrix", output=False)
    for output_slot, input_slot in product(outputs, inputs):
        output = program.operands[output_slot]
        if output.dtype == program.operands[input_slot].dtype and not output.index:
            yield Trial(LARGE._replace(batch=2), "padded", in_place=(output_slot, input_slot))
