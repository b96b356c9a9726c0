"""`aotgemm verify`: every algo against float64, on the spec's shapes and on awkward ones."""

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from aotgemm.device.case import Case, Layout
from aotgemm.device.cuda import gpu
from aotgemm.device.library import AUTO, STATIC_WEIGHTS, Op, Shape
from aotgemm.device.selection import Selection
from aotgemm.errors import AotgemmError

RAGGED: tuple[tuple[Shape, Layout], ...] = (
    ((1, 72, 136), "padded"),
    ((7, 1000, 904), "padded"),
    ((129, 264, 520), "padded"),
    ((5, 8, 8), "packed"),
    ((4, 8, 0), "packed"),
    ((2900, 5000, 328), "padded"),  # several tiles for each persistent block
    ((7, 77, 203), "padded"),
    ((129, 1000, 1003), "padded"),
    ((129, 1001, 1000), "padded"),
    ((70, 333, 256), "packed"),
    ((67, 131, 99), "unaligned"),
    ((33, 200, 72), "transposed"),
)


def faults(op: Op, cases: Sequence[tuple[Shape, Layout]], checked: Counter[str]) -> Iterator[str]:
    """Yields a line for each wrong result, and counts each algo's cases in `checked`."""
    algos = {algo.id: algo.name for algo in op.algos_for(gpu().arch)} | {AUTO: "AUTO"}
    for number, (shape, layout) in enumerate(cases):
        case = Case(op, shape, layout)
        for algo, name in algos.items():
            try:
                found = case.check(algo, STATIC_WEIGHTS if number % 2 else 0)
            except AotgemmError as error:
                raise AotgemmError(f"{case} {name}: {error}") from None
            checked[name] += found is not None
            yield from (f"{case} {name}: {fault}" for fault in found or [])


def run(selection: Selection) -> None:
    failures = 0
    for op in selection.load():
        checked: Counter[str] = Counter()
        own: list[tuple[Shape, Layout]] = [(shape, "packed") for shape in selection.shapes(op)]
        before = failures
        for fault in faults(op, [*RAGGED, *own], checked):
            click.echo(f"WRONG {fault}")
            failures += 1
        for name in (name for name, count in checked.items() if not count):
            click.echo(f"{op.name} {name}: not checked, as it cannot run on this GPU")
        click.echo(
            f"{op.name}: {len(+checked) - 1} algos and AUTO, {checked.total()} results, "
            f"{failures - before} wrong"
        )
    if failures:
        raise AotgemmError(f"{failures} results are wrong on {gpu().name}")
    click.echo(f"All results match float64 on {gpu().name}.")
