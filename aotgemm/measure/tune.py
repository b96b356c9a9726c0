"""`aotgemm tune` checks and times each op's most promising algos, and records the fastest."""

from dataclasses import replace
from pathlib import Path

import click

from aotgemm.binding.library import AUTO, STATIC_WEIGHTS, Op
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.selection import Selection
from aotgemm.errors import AotgemmError
from aotgemm.formats.manifest import AlgoEntry
from aotgemm.formats.tuning import TuningEntry, read_tuning, write_tuning
from aotgemm.ir.archs import arch_name
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Layout
from aotgemm.measure.timing import Contest

ROUNDS = 9
# An algo has to beat the present choice by this share of its time. Less is mostly noise.
MARGIN = 0.01

_FLAGS = (0, STATIC_WEIGHTS)  # each shape is tuned for both


def run(selection: Selection, output: Path, every_algo: bool) -> None:
    entries = read_tuning(output) if output.is_file() else []
    ops = selection.load()
    write_tuning(output, entries)  # if this fails, it does so before the GPU time is spent
    wrong: list[str] = []
    for op in ops:
        for case in selection.cases(op):
            algos = candidates(op, case.shape, case.layout, every_algo)
            measured = _tune(case, algos, wrong)
            for entry in measured:
                static = " static" if entry.static_weights else ""
                relayed = " relayed" if entry.relays else ""
                click.echo(f"{case}{static}{relayed}: {entry.algo}, {entry.us} us")
            entries = with_measured(entries, measured)
            write_tuning(output, entries)
    if wrong:
        raise AotgemmError("these were left out for their wrong results:\n" + "\n".join(wrong))


def with_measured(entries: list[TuningEntry], measured: list[TuningEntry]) -> list[TuningEntry]:
    """Adds new entries, and removes the earlier entries that would override them.

    An entry with `relays` has priority over one without. So if a case has been measured again, and
    its fastest algo no longer relays, its earlier entry with `relays` is removed.
    """
    measured_cases = {entry.case for entry in measured}
    outdated = {replace(entry, relays=True).case for entry in measured} - measured_cases
    return [entry for entry in entries if entry.case not in outdated] + measured


def candidates(op: Op, shape: Shape, layout: Layout, every_algo: bool) -> list[AlgoEntry]:
    """Returns the algos that are worth timing.

    The build ranked the algos for the spec's shapes. For any other shape, all are timed.
    """
    algos = op.algos_for(gpu().arch)
    arch = op.arch_for(gpu().arch)
    if every_algo or shape not in op.shapes or arch is None:
        return algos
    shape_index = op.shapes.index(shape)
    return [
        algo
        for algo in algos
        for variant in algo.variants
        if (variant.arch, variant.layout) == (arch_name(arch), layout)
        and shape_index in variant.promising
    ]


def _tune(case: Case, algos: list[AlgoEntry], wrong: list[str]) -> list[TuningEntry]:
    """Returns the fastest right algo for each of _FLAGS, and adds any faults to `wrong`.

    If that algo relays its last tiles, a second entry has the fastest algo for calls whose
    workspace is too small to relay.
    """
    present_choices = {flags: case.prepare(AUTO, flags) for flags in _FLAGS}
    wanted = {algo.id for algo in algos}
    wanted |= {algo for algo in present_choices.values() if algo is not None}
    right = _right_algos(case, sorted(wanted), wrong)
    if not right:
        return []

    contest = Contest(case)
    entries = []
    for flags, present_choice in present_choices.items():
        winner, us = _race(contest, right, flags, present_choice)
        if case.call.would_relay(gpu().stream, winner):
            entries.append(replace(_entry(case, flags, winner, us), relays=True))
            case.may_relay = False
            winner, us = _race(contest, right, flags, present_choice=winner)
            case.may_relay = True
        entries.append(_entry(case, flags, winner, us))
    return entries


def _race(
    contest: Contest, algos: list[int], flags: int, present_choice: int | None
) -> tuple[int, float]:
    """Returns the winner and its microseconds."""
    graphs = {algo: contest.ours(algo, flags) for algo in algos}
    finalists = {*contest.leaders(graphs), present_choice}
    times = contest.race({algo: graphs[algo] for algo in algos if algo in finalists}, ROUNDS)
    winner = _winner(times, present_choice)
    return winner, times[winner]


def _right_algos(case: Case, algos: list[int], wrong: list[str]) -> list[int]:
    """Returns the algos that take the case and get it right with each of _FLAGS."""
    right = []
    for algo in algos:
        results = [case.check(algo, flags) for flags in _FLAGS]
        wrong += [f"{case} {case.op.algos[algo].name}: {faults[0]}" for faults in results if faults]
        if all(faults == [] for faults in results):  # None means that it does not take the case
            right.append(algo)
    return right


def _winner(times: dict[int, float], present_choice: int | None) -> int:
    def time_with_margin(algo: int) -> float:
        return times[algo] if algo == present_choice else times[algo] * (1 + MARGIN)

    return min(times, key=time_with_margin)


def _entry(case: Case, flags: int, algo: int, us: float) -> TuningEntry:
    return TuningEntry(
        gpu=gpu().name,
        arch=case.op.arch_for(gpu().arch) or 0,
        op=case.op.name,
        n=case.shape.n,
        k=case.shape.k,
        m=case.shape.m,
        static_weights=flags == STATIC_WEIGHTS,
        algo=case.op.algos[algo].name,
        us=round(us, 2),
        batch=case.shape.batch,
        layout=case.layout,
    )
