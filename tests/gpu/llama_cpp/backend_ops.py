"""Runs cases of llama.cpp's test-backend-ops on every core, and says what became of each.

Each process runs its cases on one thread. So a log line belongs to the next result that it prints,
and an abort belongs to the first case that has no result.
"""

import math
import os
import re
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from . import binaries

BACKEND = "CUDA0"

# A process is given its cases' names in one argument, which Linux limits to 128 KiB.
CASES_PER_PROCESS = 200
# After an abort, a new process runs the remaining cases. If they all abort, that takes too long.
ABORTS_PER_BATCH = 3
# A process takes seconds. This only ends one that hangs.
TIMEOUT_SECONDS = 90

COLOR = re.compile(r"\x1b\[[\d;]*m")
RESULT = re.compile(r"  (\w+\(.*\)): (OK|FAIL|not supported).*\n")


@dataclass
class Result:
    case: str  # such as "MUL_MAT(type_a=q4_K,type_b=f32,m=16,...)"
    verdict: str  # "OK", "FAIL", "not supported", "ABORT", "TIMEOUT" or "NOT RUN"
    output: str = ""  # what the process printed while it ran this case

    @property
    def served(self):
        """A matrix that we took can be multiplied only by our kernels."""
        return binaries.matrices_taken(self.output) > 0

    def __str__(self):
        return f"{self.verdict}: {self.case}\n{self.output.strip()[-1500:]}"


def op_of(case):
    return case.partition("(")[0]


def type_of(case):
    """The type of the case's matrix, which is the first type in its name."""
    return re.search(r"\btype\w*=(\w+)", case)[1]


def run_program(arguments, **variables):
    """Returns the exit status, which is None after a timeout, and the output."""
    folder = binaries.bin_folder()
    environment = binaries.environment(
        folder,
        LD_PRELOAD=str(binaries.SHIM),
        GGML_AOTGEMM="1",
        GGML_NO_BACKTRACE="1",
        TEST_ARG_HARDWARE_CONCURRENCY="1",
        **variables,
    )
    try:
        process = subprocess.run(
            [folder / "test-backend-ops", "test", "-j", "1", *arguments],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT_SECONDS,
        )
        status, output = process.returncode, process.stdout
    except subprocess.TimeoutExpired as timeout:
        status, output = None, timeout.stdout or b""
    return status, COLOR.sub("", output.decode(errors="replace"))


def parse(output):
    """Returns the results in this output, and the text after the last of them."""
    results = []
    start = 0
    for match in RESULT.finditer(output):
        results.append(Result(match[1], match[2], output[start : match.start()]))
        start = match.end()
    return results, output[start:]


def list_cases():
    """The names of all cases, in the order in which they run. Some names occur twice."""
    _, output = run_program(["-b", "CPU"], SHIM_LIST_CASES="1", CUDA_VISIBLE_DEVICES="")
    results, rest = parse(output)
    assert "0/0 tests passed" in rest, f"the list of cases is incomplete:\n{output[-2000:]}"
    return [result.case for result in results]


def run_batch(cases, variables):
    """Runs cases that are in the order of `list_cases`, and gives one result for each."""
    results = []
    for _ in range(ABORTS_PER_BATCH):
        status, output = run_program(["-b", BACKEND, "-o", ",".join(cases)], **variables)
        finished, rest = parse(output)
        assert [result.case for result in finished] == cases[: len(finished)], output[-4000:]
        results += finished
        cases = cases[len(finished) :]
        if not cases:
            # The status is 1 if a case failed. Any other means a crash after the last case.
            if status not in (0, 1):
                results[-1] = Result(results[-1].case, "ABORT", f"After its result:\n{rest}")
            return results

        culprit, *cases = cases
        verdict = "TIMEOUT" if status is None else "ABORT"
        results.append(Result(culprit, verdict, f"{rest}\nThe exit status was {status}."))
        # A name selects all the cases that have it, so it cannot be used a second time.
        used = {result.case for result in results}
        results += [Result(case, "NOT RUN") for case in cases if case in used]
        cases = [case for case in cases if case not in used]
        if status is None or not cases:
            break
    return results + [Result(case, "NOT RUN") for case in cases]


def batches_of(cases):
    """Splits the cases by type, because a process takes seconds to set up an IQ1 or IQ2 quantizer.

    Those types' batches come first, so that they do not hold up the end.
    """
    by_type = defaultdict(list)
    for case in cases:
        by_type[type_of(case)].append(case)
    batches = []
    for name in sorted(by_type, key=lambda name: not name.startswith(("iq1", "iq2"))):
        same_type = by_type[name]
        names = list(dict.fromkeys(same_type))
        count = math.ceil(len(names) / CASES_PER_PROCESS)
        for first in range(count):
            chosen = set(names[first::count])
            batches.append([case for case in same_type if case in chosen])
    return batches


def run_cases(cases, **variables):
    """Gives one result for each of these cases."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches = pool.map(partial(run_batch, variables=variables), batches_of(cases))
        results = [result for batch in batches for result in batch]
    assert sorted(result.case for result in results) == sorted(cases)
    return results
