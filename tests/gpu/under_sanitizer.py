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
        small = [t for t in ragged(op.program, layout) if t.shape.m < 1000 and t.shape.batch < 10]
        yield from (Case(op, **vars(trial)) for trial in small[:count])


if __name__ == "__main__":
    matrix.GUARD_BYTES = 0
    library, results = Library(Path(sys.argv[1])), 0
    for name in sys.argv[3:]:
        if helper := library.helpers.get(name):
            assert list(verify.HELPER_CHECKS[helper.kind](helper)) == []
            continue
        checked = Counter()
        assert list(verify.faults(small_cases(library.ops[name], int(sys.argv[2])), checked)) == []
        assert min(checked.values()) > 0
        results += checked.total()
    print(results, "results")
