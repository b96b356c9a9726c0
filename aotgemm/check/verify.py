"""`aotgemm verify` checks every algo against float64, on the spec's shapes and on awkward ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import click

from aotgemm.binding.library import (
    AUTO,
    NO_OVERLAP,
    STATIC_OFFSETS,
    STATIC_WEIGHTS,
    Helper,
    Library,
    Op,
)
from aotgemm.check import invariance, relaying
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.helpers.activation import activation_faults
from aotgemm.check.helpers.call import on_gpu
from aotgemm.check.helpers.combine import combine_faults
from aotgemm.check.helpers.convert import convert_faults
from aotgemm.check.helpers.dynamic_routing import (
    dynamic_combine_faults,
    dynamic_route_faults,
    sort_experts_faults,
)
from aotgemm.check.helpers.layer_norm import layer_norm_faults
from aotgemm.check.helpers.microscaling_quantizer import microscaling_quantizer_faults
from aotgemm.check.helpers.pack import packer_faults
from aotgemm.check.helpers.quantize import quantizer_faults
from aotgemm.check.helpers.rms_norm import rms_norm_faults
from aotgemm.check.helpers.rope import rope_faults
from aotgemm.check.helpers.route import route_faults
from aotgemm.check.helpers.triangular_solve import triangular_solve_faults
from aotgemm.check.selection import Selection
from aotgemm.check.trials import trials, widened_for_4_bits
from aotgemm.errors import AotgemmError
from aotgemm.formats.manifest import matching_names
from aotgemm.ir.operand import Shape
from aotgemm.kernels.families import parse_name


def _any_quantizer_faults(helper: Helper) -> Iterator[str]:
    if any(operand.kind == "microscales" for operand in helper.operands):
        return microscaling_quantizer_faults(helper, on_gpu(helper))
    return quantizer_faults(helper)


# For each kind of helper, the function that runs one and yields its faults.
HELPER_CHECKS: dict[str, Callable[[Helper], Iterator[str]]] = {
    "quantize": _any_quantizer_faults,
    "pack": packer_faults,
    "rms_norm": lambda helper: rms_norm_faults(helper, on_gpu(helper)),
    "convert": lambda helper: convert_faults(helper, on_gpu(helper)),
    "route": lambda helper: route_faults(helper, on_gpu(helper)),
    "combine": lambda helper: combine_faults(helper, on_gpu(helper)),
    "triangular_solve": triangular_solve_faults,
    "dynamic_route": lambda helper: dynamic_route_faults(helper, on_gpu(helper)),
    "sort_experts": lambda helper: sort_experts_faults(helper, on_gpu(helper)),
    "dynamic_combine": lambda helper: dynamic_combine_faults(helper, on_gpu(helper)),
    "rope": lambda helper: rope_faults(helper, on_gpu(helper)),
    "layer_norm": lambda helper: layer_norm_faults(helper, on_gpu(helper)),
    "activation": lambda helper: activation_faults(helper, on_gpu(helper)),
}


def awkward_cases(op: Op) -> Iterator[Case]:
    return (Case(op, **vars(trial)) for trial in trials(op.program, op.layouts))


def flex_faults(op: Op) -> Iterator[str]:
    """Checks each main loop of each flex algo, which has one for each count of rows in a tile.

    A call takes the fewest rows that need no second wave. So N is chosen to nearly fill the GPU,
    and then M decides which loop runs.
    """
    for algo in op.algos_for(gpu().arch):
        tile = parse_name(algo.name)
        if not tile.row_counts:
            continue
        cluster_m = tile.cluster[0]
        clusters = gpu().sms * 2 // 3 // (cluster_m * tile.split_k)
        n = tile.n // len(op.program.weights) * clusters
        for rows in tile.row_counts:
            shape = (rows * cluster_m - 3, n, 272)
            case = Case(op, shape, "padded", layout=op.layouts[0])
            for fault in case.check(algo.id) or []:
                yield f"{case} {algo.name}: {fault}"


def _algo_names(op: Op) -> dict[int, str]:
    """Returns the name of each algo for this GPU, and that of AUTO, by id."""
    return {algo.id: algo.name for algo in op.algos_for(gpu().arch)} | {AUTO: "AUTO"}


def _flags_of_case(number: int, library: Library) -> int:
    """The cases take turns with the flags. A library from an older release lacks some of them."""
    flags = STATIC_WEIGHTS if number % 2 else 0
    if number % 3 != 2 and hasattr(library.c, "AOTGEMM_STATIC_OFFSETS"):
        flags |= STATIC_OFFSETS
    if number % 5 == 4 and hasattr(library.c, "AOTGEMM_NO_OVERLAP"):
        flags |= NO_OVERLAP
    return flags


def faults(cases: Iterable[Case], checked: Counter[str]) -> Iterator[str]:
    """Runs every algo on each case and yields the faults. `checked` counts each algo's cases."""
    for number, case in enumerate(cases):
        flags = _flags_of_case(number, case.op.library)
        for algo, name in _algo_names(case.op).items():
            try:
                found = case.check(algo, flags)
            except AotgemmError as error:
                raise AotgemmError(f"{case} {name}: {error}") from None
            # Adding 0 still enters the name, so that an algo that takes no case gets reported.
            checked[name] += 0 if found is None else 1
            for fault in found or []:
                yield f"{case} {name}: {fault}"


def invariance_faults(op: Op, sizes: Iterable[tuple[int, int]] = ()) -> Iterator[str]:
    """Checks the batch invariance of each algo at one N and K.

    AUTO is also checked at each N and K in `sizes`, because its choices change with them.
    """
    aligned = widened_for_4_bits(Shape(m=1, n=272, k=2064), op.program)
    yield from invariance.differences(op, _algo_names(op), aligned.n, aligned.k)
    for n, k in sizes:
        yield from invariance.differences(op, {AUTO: "AUTO"}, n, k)


class _Report:
    """Prints and counts the wrong results, and the algos and ops that went unchecked."""

    def __init__(self) -> None:
        self.wrong = 0
        self.unchecked = 0

    def add_wrong(self, lines: Iterable[str]) -> int:
        """Returns how many lines there were."""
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
    all_faults = chain(
        faults(cases, checked), flex_faults(op), relaying.faults(op), invariance_faults(op, sizes)
    )
    wrong = report.add_wrong(all_faults)
    for name, count in checked.items():
        if not count:
            report.add_unchecked(f"{op.name} {name}: it takes none of the cases on this GPU")

    algos = sum(1 for name, count in checked.items() if count and name != "AUTO")
    summary = f"{op.name}: {algos} algos, {checked.total()} results, {wrong} wrong"
    for_other_gpus = len(op.algos) - len(op.algos_for(gpu().arch))
    if for_other_gpus:
        summary += f"; {for_other_gpus} algos are for other GPUs"
    click.echo(summary)


def run(selection: Selection) -> None:
    library = Library(selection.folder)
    report = _Report()
    functions: dict[str, Op | Helper] = {**library.ops, **library.helpers}
    for name in matching_names(list(functions), selection.ops):
        function = functions[name]
        if not function.algos_for(gpu().arch):
            report.add_unchecked(f"{name}: it has no variant for sm_{gpu().arch}")
        elif isinstance(function, Op):
            _verify_op(function, selection, report)
        elif function.kind in HELPER_CHECKS:
            wrong = report.add_wrong(HELPER_CHECKS[function.kind](function))
            click.echo(f"{name}: {wrong} wrong")
        else:
            report.add_unchecked(f"{name}: there is no reference for this kind of helper")
    if not selection.ops:
        for name in library.kernels:
            click.echo(f"{name}: a kernel of your own, for which there is no reference")
    if report.wrong or report.unchecked:
        raise AotgemmError(
            f"on {gpu().name}, {report.wrong} results are wrong, and {report.unchecked} algos or "
            "ops are unchecked"
        )
    click.echo(f"All results match float64 on {gpu().name}.")
