"""`aotgemm tune`: checks and times each op's most promising algos, and records the fastest."""

from pathlib import Path

import click

from aotgemm.binding.library import AUTO, STATIC_WEIGHTS, Op
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.selection import Selection
from aotgemm.errors import AotgemmError
from aotgemm.formats.manifest import AlgoEntry
from aotgemm.formats.tuning import Entry, read_tuning, write_tuning
from aotgemm.ir.archs import arch_name
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Layout
from aotgemm.measure.timing import Contest

ROUNDS = 9
MARGIN = 0.01  # by which an algo must beat the present choice; less is mostly noise


def run(selection: Selection, output: Path, every_algo: bool) -> None:
    entries = read_tuning(output) if output.is_file() else []
    ops = selection.load()
    write_tuning(output, entries)
    wrong: list[str] = []
    for op in ops:
        for case in selection.cases(op):
            for entry in _tune(case, candidates(op, case.shape, case.layout, every_algo), wrong):
                static = " static" if entry.static_weights else ""
                click.echo(f"{case}{static}: {entry.algo}, {entry.us} us")
                entries.append(entry)
            write_tuning(output, entries)
    if wrong:
        raise AotgemmError("these were left out for their wrong results:\n" + "\n".join(wrong))


def candidates(op: Op, shape: Shape, layout: Layout, every_algo: bool) -> list[AlgoEntry]:
    """The build ranked the algos for the spec's shapes. For any other shape, all are timed."""
    algos, arch = op.algos_for(gpu().arch), op.arch_for(gpu().arch)
    if every_algo or shape not in op.shapes or arch is None:
        return algos
    index = op.shapes.index(shape)
    return [
        algo
        for algo in algos
        for variant in algo.variants
        if (variant.arch, variant.layout) == (arch_name(arch), layout)
        and index in variant.promising
    ]


def _tune(case: Case, algos: list[AlgoEntry], wrong: list[str]) -> list[Entry]:
    op, (m, n, k, batch) = case.op, case.shape
    defaults = {flags: case.prepare(AUTO, flags) for flags in (0, STATIC_WEIGHTS)}
    wanted = {algo.id for algo in algos} | {a for a in defaults.values() if a is not None}
    right = []
    for algo in sorted(wanted):
        results = [case.check(algo, flags) for flags in defaults]
        wrong += [f"{case} {op.algos[algo].name}: {faults[0]}" for faults in results if faults]
        if results == [[], []]:
            right.append(algo)
    if not right:
        return []
    contest, entries = Contest(case), []
    for flags, default in defaults.items():
        graphs = {algo: contest.ours(algo, flags) for algo in right}
        finalists = {*contest.leaders(graphs), *({default} & graphs.keys())}
        times = contest.race({a: graph for a, graph in graphs.items() if a in finalists}, ROUNDS)
        best = min(times, key=lambda algo: times[algo] * (1 if algo == default else 1 + MARGIN))
        arch, name, us = op.arch_for(gpu().arch) or 0, op.algos[best].name, round(times[best], 2)
        entries.append(
            Entry(gpu().name, arch, op.name, n, k, m, bool(flags), name, us, batch, case.layout)
        )
    return entries
