"""`aotgemm verify`: every algo against float64, on the spec's shapes and on awkward ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import click
import numpy as np

from aotgemm.binding.library import AUTO, NO_OVERLAP, STATIC_WEIGHTS, Helper, Library, Op
from aotgemm.check import norming, routing, solving
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.helper_call import on_gpu
from aotgemm.check.invariance import variances
from aotgemm.check.matrix import POISON, Matrix
from aotgemm.check.packing import pack
from aotgemm.check.quantized import Quantized
from aotgemm.check.quantizing import Quantizing
from aotgemm.check.selection import Selection
from aotgemm.check.trials import RAGGED, trials
from aotgemm.errors import AotgemmError
from aotgemm.formats.manifest import matching
from aotgemm.formats.tile import FLEX_SPAN, parse_name

_LONG_ROWS = (3008, 5008)  # a quantizer picks its algo by K


def awkward_cases(op: Op) -> Iterator[Case]:
    return (Case(op, **vars(trial)) for trial in trials(op.program, op.layouts))


def flex_faults(op: Op) -> Iterator[str]:
    """A flex algo has a main loop for each count of rows. A call takes the fewest that need no
    second wave, so an N that nearly fills the GPU leads to the loop for M."""
    for algo in op.algos_for(gpu().arch):
        if not (tile := parse_name(algo.name)).flex:
            continue
        clusters = gpu().sms * 2 // 3 // (tile.cluster[0] * tile.split_k)
        n = tile.n // len(op.program.weights) * clusters
        for rows in range(tile.m, max(0, tile.m - FLEX_SPAN), -8):
            case = Case(op, (rows * tile.cluster[0] - 3, n, 272), "padded", layout=op.layouts[0])
            yield from (f"{case} {algo.name}: {fault}" for fault in case.check(algo.id) or [])


def _algos(op: Op) -> dict[int, str]:
    return {algo.id: algo.name for algo in op.algos_for(gpu().arch)} | {AUTO: "AUTO"}


def faults(cases: Iterable[Case], checked: Counter[str]) -> Iterator[str]:
    """Yields a line for each wrong result, and counts each algo's cases in `checked`."""
    for number, case in enumerate(cases):
        flags = STATIC_WEIGHTS if number % 2 else 0
        if number % 5 == 4 and hasattr(case.op.library.c, "AOTGEMM_NO_OVERLAP"):
            flags |= NO_OVERLAP
        for algo, name in _algos(case.op).items():
            try:
                found = case.check(algo, flags)
            except AotgemmError as error:
                raise AotgemmError(f"{case} {name}: {error}") from None
            checked[name] += found is not None
            yield from (f"{case} {name}: {fault}" for fault in found or [])


def invariance_faults(op: Op, sizes: Iterable[tuple[int, int]] = ()) -> Iterator[str]:
    """Each algo at one N and K; and AUTO also at these, as its choices change with them."""
    yield from variances(op, _algos(op), 272, 2064)
    for n, k in sizes:
        yield from variances(op, {AUTO: "AUTO"}, n, k)


def quantizer_faults(quantizer: Helper) -> Iterator[str]:
    problems = [(m, own, placement) for (m, _, k, _), placement in RAGGED for own in (k, 2 * k, 0)]
    problems += [(33, k, "packed") for k in _LONG_ROWS]
    for number, (m, k, placement) in enumerate(problems):
        case = Quantizing(quantizer, m, k, placement, turned_scales=number % 2 == 1)
        yield from (f"{case}: {fault}" for fault in case.check())


def packer_faults(packer: Helper) -> Iterator[str]:
    """Its ops check what the bytes mean. Here they have to be the same however the rows are cut
    into parts and whatever the memory held, and to stay inside it."""
    operand = packer.operands[0]
    assert operand.packing
    for n, k, cuts in ((192, 384, (64, 72)), (128, 200, (1, 5, 77)), (256, 16, (131,))):
        wanted = np.random.default_rng(n).standard_normal((n, k))
        weights = Quantized(wanted, operand.packing, uniform=False, seed=k)
        whole, joined = (Matrix(operand.extent(1, n, k), "int8") for _ in range(2))
        joined.memory.fill(0, joined.start, joined.span)
        pack(packer, weights, n, [whole])
        pack(packer, weights, n, [joined], cuts)
        if (whole.read_bits() != joined.read_bits()).any():
            yield f"{packer.name} N={n} K={k}: parts from rows {cuts} on give other bytes"
        for each in (whole, joined):
            each.memory.fill(POISON, each.start, each.span)
            if not each.is_poison():
                yield f"{packer.name} N={n} K={k}: bytes around the packed weights were written"


HELPER_CHECKS: dict[str, Callable[[Helper], Iterator[str]]] = {
    "quantize": quantizer_faults,
    "pack": packer_faults,
    "rms_norm": lambda helper: norming.faults(helper, on_gpu(helper)),
    "route": lambda helper: routing.route_faults(helper, on_gpu(helper)),
    "combine": lambda helper: routing.combine_faults(helper, on_gpu(helper)),
    "triangular_solve": solving.faults,
}


class _Report:
    def __init__(self) -> None:
        self.wrong = self.unchecked = 0

    def add_wrong(self, lines: Iterable[str]) -> int:
        before = self.wrong
        for line in lines:
            click.echo(f"WRONG {line}")
            self.wrong += 1
        return self.wrong - before

    def add_unchecked(self, line: str) -> None:
        click.echo(f"UNCHECKED {line}")
        self.unchecked += 1


def _verify_op(op: Op, selection: Selection, report: _Report) -> None:
    checked: Counter[str] = Counter()
    cases = chain(awkward_cases(op), selection.cases(op), selection.cases(op, "exact"))
    sizes = dict.fromkeys((shape.n, shape.k) for shape in selection.shapes(op))
    wrong = report.add_wrong(
        chain(faults(cases, checked), flex_faults(op), invariance_faults(op, sizes))
    )
    for name in (name for name, count in checked.items() if not count):
        report.add_unchecked(f"{op.name} {name}: it takes none of the cases on this GPU")
    algos = len((+checked).keys() - {"AUTO"})
    others = len(op.algos) - len(op.algos_for(gpu().arch))
    remark = f"; {others} algos are for other GPUs" if others else ""
    click.echo(f"{op.name}: {algos} algos, {checked.total()} results, {wrong} wrong{remark}")


def run(selection: Selection) -> None:
    library, report = Library(selection.folder), _Report()
    functions: dict[str, Op | Helper] = {**library.ops, **library.helpers}
    for name in matching(list(functions), selection.ops):
        function = functions[name]
        if not function.algos_for(gpu().arch):
            report.add_unchecked(f"{name}: it has no variant for sm_{gpu().arch}")
        elif isinstance(function, Op):
            _verify_op(function, selection, report)
        elif check := HELPER_CHECKS.get(function.kind):
            click.echo(f"{name}: {report.add_wrong(check(function))} wrong")
        else:
            report.add_unchecked(f"{name}: there is no reference for this kind of helper")
    for name in () if selection.ops else library.kernels:
        click.echo(f"{name}: a kernel of your own, for which there is no reference")
    if report.wrong or report.unchecked:
        raise AotgemmError(
            f"on {gpu().name}, {report.wrong} results are wrong, and {report.unchecked} algos or "
            "ops are unchecked"
        )
    click.echo(f"All results match float64 on {gpu().name}.")
