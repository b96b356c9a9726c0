"""The Triton kernels' indexing, masks and epilogues, in Triton's interpreter.

It runs in a process of its own, as Triton decides on import whether it interprets.
"""

import os
import sys

from support import ROOT, run


def test_the_triton_kernels_in_the_interpreter():
    cases = ROOT / "tests" / "interpreted.py"
    command = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases)
    done = run(*command, env=os.environ | {"TRITON_INTERPRET": "1"}, cwd=ROOT)
    assert " passed" in done.stdout
    assert "skipped" not in done.stdout
