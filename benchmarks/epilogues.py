"""Measures how much longer an op takes with an epilogue than without.

    aotgemm build benchmarks/epilogues.yaml
    python benchmarks/epilogues.py build/fused

The column "beyond bytes" leaves out the time that the extra operands need at DRAM's peak rate.
"""

import sys
from pathlib import Path

from recording import record

from aotgemm.binding.library import Library
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.measure.timing import Contest


def operand_bytes(case: Case) -> int:
    return sum(matrix.span for matrix in case.matrices.values())


def main(folder: Path) -> None:
    plain, *fused = Library(folder).ops.values()
    print(gpu().name)
    print(f"{'op':26} {'M':>5} {'us':>7} {'plain':>7} {'more':>6} {'beyond bytes':>12}  algo")
    for shape in plain.shapes:
        cases = [Case(op, shape) for op in (plain, *fused)]
        for case in cases:
            if case.check() != []:
                sys.exit(f"{case} is wrong")
        plain_case = cases[0]
        contest = Contest(plain_case)
        times = contest.race({case: contest.ours(case=case) for case in cases}, rounds=31)
        base = times[plain_case]
        for case in cases:
            extra_bytes = operand_bytes(case) - operand_bytes(plain_case)
            bytes_us = 1e6 * extra_bytes / gpu().dram_bytes_per_s
            more = times[case] / base - 1
            beyond = (times[case] - bytes_us) / base - 1
            record(op=case.op.name, m=shape.m, us=times[case], more=more, beyond_bytes=beyond)
            print(
                f"{case.op.name:26} {shape[0]:5} {times[case]:7.1f} {base:7.1f} {more:6.1%} "
                f"{beyond:12.1%}  {case.op.algos[case.prepare() or 0].name}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
