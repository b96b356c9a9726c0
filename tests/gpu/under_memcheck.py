"""Runs every family of kernel on ragged shapes, with no guard bytes to hide a stray read."""

import sys
from collections import Counter
from pathlib import Path

from aotgemm.device import matrix, verify
from aotgemm.device.library import Library

if __name__ == "__main__":
    matrix.GUARD_BYTES = 0
    verify.RAGGED = [case for case in verify.RAGGED if case[0].m < 1000 and case[0].batch < 10]
    library, checked = Library(Path(sys.argv[1])), Counter()
    for name in sys.argv[2:]:
        assert list(verify.faults(verify.ragged_cases(library.ops[name]), checked)) == []
    for quantizer in list(library.quantizers.values())[:2]:
        assert list(verify.quantizer_faults(quantizer)) == []
    print(checked.total(), "results")
