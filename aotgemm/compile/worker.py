"""A compile worker: pickled jobs come in on stdin, and results or errors go out on stdout."""

import importlib
import os
import pickle
import sys
import traceback
import warnings

from aotgemm.compile.sass import hazards
from aotgemm.errors import AotgemmError
from aotgemm.kernels.job import Compiled, Job


def answer(job: Job) -> Compiled | AotgemmError:
    try:
        compiled: Compiled = importlib.import_module(job.module).compile_job(job)
        if found := hazards(compiled.cubin):
            raise AotgemmError(
                f"its code touches registers that a running wgmma uses, in {len(found)} places "
                f"from {found[0]:#x} on ({compiled.toolchain}), so its sums could be wrong"
            )
    except AotgemmError as error:
        return error
    except Exception as error:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:  # Triton reports a fault at each call on the way to it
            causes.append(causes[-1].__cause__)
        lines = (line for cause in causes[-2:] for line in traceback.format_exception_only(cause))
        return AotgemmError("".join(lines).strip())
    return compiled


def main() -> None:
    # The compilers print; only results may reach the real stdout.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    while True:
        try:
            job = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(answer(job), results)
        results.flush()


if __name__ == "__main__":
    main()
