"""`aotgemm verify`: every algo against float64, on the spec's shapes and on awkward ones."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, product

import click

from aotgemm.device.case import Case, Placement
from aotgemm.device.cuda import gpu
from aotgemm.device.library import AUTO, STATIC_WEIGHTS, Op, Quantizer
from aotgemm.device.quantizing import Quantizing
from aotgemm.device.selection import Selection
from aotgemm.epilogue.program import Shape
from aotgemm.errors import AotgemmError

RAGGED: tuple[tuple[Shape, Placement], ...] = (
    (Shape(1, 80, 144, 2), "padded"),
    (Shape(7, 1008, 912, 5), "padded"),
    (Shape(129, 264, 520, 4), "padded"),
    (Shape(144, 272, 528, 4), "padded"),
    (Shape(5, 8, 8, 1), "packed"),
    (Shape(16, 16, 16, 300), "packed"),
    (Shape(4, 16, 0, 2), "packed"),
    (Shape(2896, 5008, 336, 3), "padded"),  # several tiles for each persistent block
    (Shape(7, 77, 203, 3), "padded"),
    (Shape(129, 1000, 1003, 2), "padded"),
    (Shape(129, 1001, 1000, 7), "padded"),
    (Shape(70, 333, 256, 2), "packed"),
    (Shape(67, 131, 99, 4), "unaligned"),
    (Shape(33, 200, 72, 3), "transposed"),
)


def ragged_cases(op: Op) -> Iterator[Case]:
    """They take turns at storing block scales by column, and at broadcasting operands."""
    inputs = [operand.name for operand in op.program.operands if not operand.output]
    for layout, (number, (shape, placement)) in product(op.layouts, enumerate(RAGGED)):
        turned = ("a_scale", "w_scale", "up_w_scale") if number % 2 else ()
        broadcast = inputs[number % 2 :: 2] if number % 3 == 1 else ()
        yield Case(op, shape, placement, layout=layout, turned=turned, broadcast=broadcast)


def faults(cases: Iterable[Case], checked: Counter[str]) -> Iterator[str]:
    """Yields a line for each wrong result, and counts each algo's cases in `checked`."""
    for number, case in enumerate(cases):
        algos = {algo.id: algo.name for algo in case.op.algos_for(gpu().arch)} | {AUTO: "AUTO"}
        for algo, name in algos.items():
            try:
                found = case.check(algo, STATIC_WEIGHTS if number % 2 else 0)
            except AotgemmError as error:
                raise AotgemmError(f"{case} {name}: {error}") from None
            checked[name] += found is not None
            yield from (f"{case} {name}: {fault}" for fault in found or [])


def quantizer_faults(quantizer: Quantizer) -> Iterator[str]:
    for number, ((m, k, _, _), placement) in enumerate(RAGGED):
        for own in (k, 2 * k, 0):
            case = Quantizing(quantizer, m, own, placement, turned_scales=number % 2 == 1)
            yield from (f"{case}: {fault}" for fault in case.check())


def _report(lines: Iterable[str]) -> int:
    count = 0
    for count, line in enumerate(lines, 1):  # noqa: B007
        click.echo(f"WRONG {line}")
    return count


def run(selection: Selection) -> None:
    failures, ops = 0, selection.load()
    for op in ops:
        checked: Counter[str] = Counter()
        wrong = _report(faults(chain(ragged_cases(op), selection.cases(op)), checked))
        for name in (name for name, count in checked.items() if not count):
            click.echo(f"{op.name} {name}: not checked, as it cannot run on this GPU")
        algos = len(+checked) - 1
        click.echo(f"{op.name}: {algos} algos and AUTO, {checked.total()} results, {wrong} wrong")
        failures += wrong
    for quantizer in [] if selection.ops else ops[0].library.quantizers_for(gpu().arch):
        wrong = _report(quantizer_faults(quantizer))
        click.echo(f"{quantizer.name}: {wrong} wrong")
        failures += wrong
    if failures:
        raise AotgemmError(f"{failures} results are wrong on {gpu().name}")
    click.echo(f"All results match float64 on {gpu().name}.")
