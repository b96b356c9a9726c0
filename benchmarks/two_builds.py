"""Races one op of two builds, to see what a change does to its speed.

python benchmarks/two_builds.py OLD NEW OP [N,K ...]

It times the op's shapes from the spec, or only those with the given N and K. A ratio above 1 means
that NEW is the faster.
"""

import sys
from pathlib import Path
from statistics import geometric_mean

from aotgemm.binding.library import AUTO, STATIC_WEIGHTS, Library
from aotgemm.check.case import Case
from aotgemm.measure.bench import ROUNDS
from aotgemm.measure.timing import Contest


def old_time_over_new(old_case: Case, new_case: Case, apart: bool) -> float:
    contest = Contest(new_case, apart)
    graphs = {
        "old": contest.ours(AUTO, STATIC_WEIGHTS, old_case),
        "new": contest.ours(AUTO, STATIC_WEIGHTS, new_case),
    }
    times = contest.race(graphs, ROUNDS)
    return times["old"] / times["new"]


def main(old_folder: str, new_folder: str, name: str, *sizes: str) -> None:
    """With packed weights, both builds are timed on the bytes that NEW packed."""
    old_op = Library(Path(old_folder)).ops[name]
    new_op = Library(Path(new_folder)).ops[name]
    shapes = [shape for shape in new_op.shapes if not sizes or f"{shape.n},{shape.k}" in sizes]
    ratios: dict[str, list[float]] = {"back to back": [], "apart": []}
    for shape in shapes:
        old_case = Case(old_op, shape, column_major=["a_scale"])
        new_case = Case(new_op, shape, column_major=["a_scale"])
        for case in (old_case, new_case):
            assert case.check(AUTO, STATIC_WEIGHTS) == [], case
        for mode, found in ratios.items():
            found.append(old_time_over_new(old_case, new_case, apart=mode == "apart"))
        print(new_case, *(f"{found[-1]:.3f}" for found in ratios.values()))
    for mode, found in ratios.items():
        mean = geometric_mean(found)
        worst = min(found)
        print(f"{name}, {len(found)} shapes, {mode}: {mean:.3f}, and {worst:.3f} at the worst")


if __name__ == "__main__":
    main(*sys.argv[1:])
