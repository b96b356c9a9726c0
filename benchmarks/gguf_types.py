"""Races the dtype of each GGUF type against int4, untuned, on Llama-3-8B's shapes.

    aotgemm build benchmarks/gguf_types.yaml
    python benchmarks/gguf_types.py build/gguf

In decode the figure is the rate at which a dtype reads its packed bytes, over int4's rate. In
prefill it is int4's time over the dtype's. Each result is checked before it is timed.
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from recording import record

from aotgemm.binding.library import AUTO, STATIC_WEIGHTS, Library, Op
from aotgemm.check.case import Case
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import W
from aotgemm.measure.timing import Contest, race

BASELINE = "gguf_linear_int4"
MOST_DECODE_ROWS = 16
ROUNDS = 7


class Figure(NamedTuple):
    op: str
    phase: str
    launches: str


def checked_contest(op: Op, shape: Shape) -> Contest:
    case = Case(op, shape)
    faults = case.check(AUTO, STATIC_WEIGHTS)
    if faults != []:
        raise SystemExit(f"{case}: {faults}")
    return Contest(case)


def microseconds(contests: dict[str, Contest], apart: bool) -> dict[str, float]:
    """Times one launch of each op. Their graphs hold different numbers of launches."""
    graphs = {}
    for name, contest in contests.items():
        contest.apart = apart
        graphs[name] = contest.ours(AUTO, STATIC_WEIGHTS)
    times = race(graphs, ROUNDS, launches=1)
    return {name: time / contests[name].launches for name, time in times.items()}


def main(folder: str) -> None:
    ops = Library(Path(folder)).ops
    ratios: dict[Figure, list[float]] = defaultdict(list)
    for shape in ops[BASELINE].shapes:
        contests = {name: checked_contest(op, shape) for name, op in ops.items()}
        packed_bytes = {name: contests[name].case.matrices[W].all_bytes for name in ops}
        phase = "decode" if shape.m <= MOST_DECODE_ROWS else "prefill"
        for launches in ("back to back", "apart"):
            times = microseconds(contests, apart=launches == "apart")
            print(*shape[:3], launches, *(f"{time:.1f}" for time in times.values()), flush=True)
            for name, time in times.items():
                ratio = times[BASELINE] / time
                if phase == "decode":
                    ratio *= packed_bytes[name] / packed_bytes[BASELINE]
                ratios[Figure(name, phase, launches)].append(ratio)
                record(op=name, **shape._asdict(), phase=phase, spacing=launches, ratio=ratio)

    for figure, found in sorted(ratios.items()):
        mean, worst = geometric_mean(found), min(found)
        print(f"{', '.join(figure)}: {mean:.3f}, and {worst:.3f} at the worst")


if __name__ == "__main__":
    main(*sys.argv[1:])
