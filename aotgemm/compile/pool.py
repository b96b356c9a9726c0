"""Compiles jobs in worker processes, so that a crash or a hang costs only a message."""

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
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from aotgemm.errors import AotgemmError
from aotgemm.kernels.job import Compiled
from aotgemm.system.toolchain import PACKAGE

WORKER_COMMAND = (sys.executable, "-P", "-m", "aotgemm.compile.worker")
TIME_LIMIT_S = 300.0  # for one kernel
JOBS_FOR_A_WORKER = 40  # the compilers keep about 2 MB of each


class _Job(Protocol):
    @property
    def compiler(self) -> str: ...

    @property
    def isolated(self) -> bool:
        """Whether it leaves things behind in its worker, which then has to end."""


Job = TypeVar("Job", bound=_Job)


class _Worker:
    def __init__(self, compiler: str, folder: Path) -> None:
        self.compiler, self.deadline, self.jobs_left = compiler, 0.0, JOBS_FOR_A_WORKER
        self.scratch = Path(tempfile.mkdtemp(dir=folder))
        with (self.scratch / "log").open("wb") as log:
            self.process = subprocess.Popen(
                WORKER_COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(self.scratch),
                process_group=0,  # Ctrl-C is the parent's to handle, and ptxas dies with us
            )
        assert self.process.stdin and self.process.stdout
        self.jobs, self.results = self.process.stdin, self.process.stdout

    def fileno(self) -> int:
        return self.results.fileno()

    def takes(self, job: _Job) -> bool:
        return self.compiler == job.compiler and self.jobs_left > 0 and not job.isolated

    def start(self, job: _Job) -> None:
        self.deadline = time.monotonic() + TIME_LIMIT_S
        self.jobs_left = 0 if job.isolated else self.jobs_left - 1
        with contextlib.suppress(BrokenPipeError):  # `finish` reports the death
            pickle.dump(job, self.jobs)
            self.jobs.flush()

    def finish(self) -> Compiled | AotgemmError:
        try:
            result: Compiled | AotgemmError = pickle.load(self.results)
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
    """Without the compilers' own settings, which would change a cubin but not its cache key."""
    prefixes = ("TRITON_", "CUTE_", "CUTLASS_", "MLIR_", "LLVM_", "PTXAS_", "DISABLE_", "NVPTX_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    return kept | {
        "PYTHONPATH": os.pathsep.join(
            dict.fromkeys([*filter(None, sys.path), str(PACKAGE.parent)])
        ),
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
    """Yields results as they come. `jobs` maps each job to its name in an error."""
    waiting = sorted(jobs, key=lambda job: job.compiler)  # a worker imports one compiler
    busy: dict[_Worker, Job] = {}
    idle: _Worker | None = None
    with tempfile.TemporaryDirectory(prefix="aotgemm-") as folder, contextlib.ExitStack() as stack:
        while waiting or busy:
            while waiting and len(busy) < processes:
                job = waiting.pop()
                if idle is None or not idle.takes(job):
                    if idle:
                        idle.stop()
                    idle = _Worker(job.compiler, Path(folder))
                    stack.callback(idle.stop)
                idle.start(job)
                busy[idle], idle = job, None
            oldest = min(busy, key=lambda worker: worker.deadline)
            ready = select.select(list(busy), [], [], max(0, oldest.deadline - time.monotonic()))[0]
            idle = ready[0] if ready else oldest
            job = busy.pop(idle)
            result = (
                idle.finish()
                if ready
                else AotgemmError(f"no result after {TIME_LIMIT_S:g} seconds")
            )
            if isinstance(result, AotgemmError):
                raise type(result)(f"cannot compile {jobs[job]}: {result}")
            yield job, result
