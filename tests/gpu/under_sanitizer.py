"""Runs each algo of some ops on ragged shapes, with no guard bytes to hide a stray read.

The arguments are a build, how many shapes to try, and the names of its ops and quantizers.
"""

import sys
from collections import Counter
from pathlib import Path

from aotgemm.binding.library import Library
from aotgemm.check import matrix, verify
from aotgemm.check.case import Case
from aotgemm.check.trials import ragged


def small_cases(op, count):
    for layout in op.layouts:
        trials = ragged(op.program, layout)
        small = [trial for trial in trials if trial.shape.m < 1000 and trial.shape.batch < 10]
        yield from (Case(op, **vars(trial)) for trial in small[:count])


def main(folder, shape_count, *names):
    matrix.GUARD_BYTES = 0
    library = Library(Path(folder))
    results = 0
    for name in names:
        if helper := library.helpers.get(name):
            assert list(verify.HELPER_CHECKS[helper.kind](helper)) == []
            continue
        checked = Counter()
        assert list(verify.faults(small_cases(library.ops[name], int(shape_count)), checked)) == []
        assert min(checked.values()) > 0
        results += checked.total()
    print(results, "results")


if __name__ == "__main__":
    main(*sys.argv[1:])
