"""A compile worker: pickled jobs come in on stdin, and results or error texts go out on stdout."""

import importlib
import os
import pickle
import sys
import traceback
import warnings

from aotgemm.backends.job import Compiled, Job


def answer(job: Job) -> Compiled | str:
    try:
        compiler = importlib.import_module(f"aotgemm.backends.{job.backend}.compiler")
        compiled: Compiled = compiler.compile_job(job)
    except Exception as error:
        return "".join(traceback.format_exception_only(error)).strip()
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
