"""Compiles jobs in worker processes, so that a compiler's crash or hang becomes an error."""

import contextlib
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from aotgemm.errors import AotgemmError
from aotgemm.kernels.job import Compiled
from aotgemm.system.toolchain import PACKAGE

WORKER_COMMAND = (sys.executable, "-P", "-m", "aotgemm.compile.worker")
TIME_LIMIT_S = 300.0  # for one kernel
# A worker is replaced after this many jobs, as the compilers hold on to about 2 MB from each.
JOBS_PER_WORKER = 40

# Environment variables with these prefixes could change a cubin without changing its cache key.
_COMPILER_SETTING_PREFIXES = (
    "TRITON_",
    "CUTE_",
    "CUTLASS_",
    "MLIR_",
    "LLVM_",
    "PTXAS_",
    "DISABLE_",
    "NVPTX_",
)


class _Job(Protocol):
    """What the pool needs to know about a job, whether for a built-in kernel or a user's."""

    @property
    def compiler(self) -> str: ...

    @property
    def isolated(self) -> bool:
        """Whether the job needs a process to itself, because it leaves state behind in it."""


Job = TypeVar("Job", bound=_Job)


class _Worker:
    """A process that runs `worker.py`. It imports one compiler, and compiles one job at a time."""

    def __init__(self, compiler: str, folder: Path) -> None:
        self.compiler = compiler
        self.deadline = 0.0
        self.jobs_left = JOBS_PER_WORKER
        self.scratch = Path(tempfile.mkdtemp(dir=folder))
        with (self.scratch / "log").open("wb") as log:
            self.process = subprocess.Popen(
                WORKER_COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(self.scratch),
                # In a process group of its own, the worker does not get the terminal's Ctrl-C,
                # which the parent handles. And killing the group also kills a running ptxas.
                process_group=0,
            )
        assert self.process.stdin and self.process.stdout
        self.job_pipe = self.process.stdin
        self.result_pipe = self.process.stdout

    def fileno(self) -> int:
        """Lets `select` wait for this worker's result."""
        return self.result_pipe.fileno()

    def can_take(self, job: _Job) -> bool:
        return self.compiler == job.compiler and self.jobs_left > 0 and not job.isolated

    def start(self, job: _Job) -> None:
        self.deadline = time.monotonic() + TIME_LIMIT_S
        self.jobs_left = 0 if job.isolated else self.jobs_left - 1
        with contextlib.suppress(BrokenPipeError):  # if the worker died, `finish` says so
            pickle.dump(job, self.job_pipe)
            self.job_pipe.flush()

    def finish(self) -> Compiled | AotgemmError:
        try:
            result: Compiled | AotgemmError = pickle.load(self.result_pipe)
        except (EOFError, pickle.UnpicklingError):
            self.stop()
            log = (self.scratch / "log").read_text(errors="replace")[-1000:]
            status = self.process.returncode
            return AotgemmError(f"the compiler crashed (status {status})\n{log}".strip())
        return result

    def stop(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
            shutil.rmtree(self.scratch / "triton", ignore_errors=True)


def _environment(scratch: Path) -> dict[str, str]:
    """A worker gets our environment, without the user's settings for the compilers."""
    inherited = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(_COMPILER_SETTING_PREFIXES)
    }
    import_paths = [path for path in sys.path if path] + [str(PACKAGE.parent)]
    return inherited | {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(import_paths)),
        "CUDA_VISIBLE_DEVICES": "",
        "OPENBLAS_NUM_THREADS": "1",
        "TMPDIR": str(scratch),
        "CUTE_DSL_CACHE_DIR": str(scratch / "cute"),
        "TRITON_HOME": str(scratch),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
    }


def default_processes() -> int:
    return min(len(os.sched_getaffinity(0)), 16)  # a worker takes about 300 MB


def compile_all(jobs: Mapping[Job, str], processes: int) -> Iterator[tuple[Job, Compiled]]:
    """Yields each job with its result, in the order in which they finish.

    `jobs` maps each job to the name that an error gives it.
    """
    # A worker serves only one compiler, so sorting by compiler lets workers be reused.
    waiting = sorted(jobs, key=lambda job: job.compiler)
    busy: dict[_Worker, Job] = {}
    idle: _Worker | None = None  # the worker that has just finished
    with tempfile.TemporaryDirectory(prefix="aotgemm-") as folder, contextlib.ExitStack() as stack:
        while waiting or busy:
            while waiting and len(busy) < processes:
                job = waiting.pop()
                if idle and idle.can_take(job):
                    worker = idle
                else:
                    if idle:
                        idle.stop()
                    worker = _Worker(job.compiler, Path(folder))
                    stack.callback(worker.stop)
                idle = None
                worker.start(job)
                busy[worker] = job

            idle, result = _wait_for_result(busy.keys())
            job = busy.pop(idle)
            if isinstance(result, AotgemmError):
                # The error keeps its class, which decides the exit status.
                raise type(result)(f"cannot compile {jobs[job]}: {result}")
            yield job, result


def _wait_for_result(workers: Collection[_Worker]) -> tuple[_Worker, Compiled | AotgemmError]:
    """Waits until one of the workers answers or runs out of time."""
    oldest = min(workers, key=lambda worker: worker.deadline)
    timeout = max(0, oldest.deadline - time.monotonic())
    ready, _, _ = select.select(list(workers), [], [], timeout)
    if not ready:
        return oldest, AotgemmError(f"no result after {TIME_LIMIT_S:g} seconds")
    return ready[0], ready[0].finish()
