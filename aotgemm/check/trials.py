"""The problems that `verify` gives an op, beside the spec's own shapes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from aotgemm.check.case import Placement, Trial
from aotgemm.check.patterns import Values
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Layout, Program

# Every algo takes these two. The larger has several tiles for each persistent CTA.
ALIGNED, LARGE = Shape(144, 272, 528, 4), Shape(2896, 5008, 336, 3)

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
            if shape.n < 10**5 or program.span == 1 or program.reductions:  # or it takes seconds
                yield Trial(shape, placement, layout=layout, values=values)
    yield from (replace(trial, layout=layouts[0]) for trial in _options(program))


def ragged(program: Program, layout: Layout) -> Iterator[Trial]:
    """They take turns at storing block scales by column, and at broadcasting operands."""
    inputs = [operand.name for operand in program.operands if not operand.output]
    for number, (shape, placement) in enumerate(RAGGED):
        turned = ("a_scale", "w_scale", "up_w_scale") if number % 2 else ()
        broadcast = inputs[number % 2 :: 2] if number % 3 == 1 else ()
        yield Trial(shape, placement, layout=layout, turned=turned, broadcast=broadcast)


def _options(program: Program) -> Iterator[Trial]:
    """Each pointer that may be null, each operand that may go unread, and each use in place."""
    operands = program.operands
    optional = [operand.name for operand in operands if operand.optional]
    inputs = [operand.name for operand in operands if operand.optional and not operand.output]
    for absent in (*([name] for name in optional), *([inputs] if len(inputs) > 1 else [])):
        yield Trial(ALIGNED, "padded", dict.fromkeys(absent))
    for operand in operands:
        if operand.unread_if_zero is not None:
            switch = operands[operand.unread_if_zero].name
            for unread in (np.nan, None):
                yield Trial(ALIGNED, "padded", {switch: 0, operand.name: unread})
    for node in program.nodes:
        if node.op == "mul_or_0":
            switch, ignored = (operands[program.nodes[i].slot].name for i in node.inputs)
            yield Trial(ALIGNED, "padded", {switch: 0, ignored: np.nan})
    pairs = product(program.slots("matrix", output=True), program.slots("matrix", output=False))
    for output, source in pairs:
        if operands[output].dtype == operands[source].dtype and not operands[output].index:
            yield Trial(LARGE._replace(batch=2), "padded", in_place=(output, source))
