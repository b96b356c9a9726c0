"""Runs benchmarks on built libraries, each in its own process. This needs no kernel compiler."""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from aotgemm.binding.driver import call
from aotgemm.errors import InputError
from aotgemm.version import __version__
from benchmarks.recording import ROWS_VARIABLE
from benchmarks.suite import ROOT
from benchmarks.suite.catalog import Benchmark
from benchmarks.suite.results import Results, Run, read_results, write_results

# Each library's folder has its commit, because a GPU machine may get the files without git's.
COMMIT_FILE = "commit.txt"
PACKAGES = ("torch", "triton", "nvidia-cublas", "humming-kernels", "deep_gemm", "transformers")
# With less of the budget left, a benchmark would hardly get past its imports.
LEAST_USEFUL_SECONDS = 15


class Machine(NamedTuple):
    card: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Options:
    """The fields are the options of `measure`. `paths` has those of PATHS that were given."""

    libraries: Path
    results: Path
    paths: Mapping[str, Path] = field(default_factory=dict)
    seed: int = 1
    again: bool = False
    time_limit: float | None = None
    budget: float = inf


def this_machine() -> Machine:
    """This creates no CUDA context, so that each benchmark has the GPU to itself."""
    call("cuInit", 0)
    driver = call("cuDriverGetVersion")
    versions = {
        "aotgemm": __version__,
        "python": platform.python_version(),
        "cuda driver": f"{driver // 1000}.{driver % 1000 // 10}",
    }
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return Machine(call("cuDeviceGetName", 96, 0).partition(b"\0")[0].decode(), versions)


def what_is_missing(benchmark: Benchmark, options: Options) -> list[str]:
    """Returns each reason why the benchmark cannot run here."""
    reasons = []
    for module in benchmark.modules:
        if not importlib.util.find_spec(module):
            reasons.append(f"the module {module} is not installed")
    for name in benchmark.paths:
        if name not in options.paths:
            reasons.append(f"--{name.replace('_', '-')} was not given")
    for name in benchmark.libraries:
        if not (options.libraries / name / COMMIT_FILE).is_file():
            reasons.append(f"{options.libraries / name} was not built")
    return reasons


def library_digests(benchmark: Benchmark, options: Options) -> dict[str, str]:
    digests = {}
    for name in benchmark.libraries:
        files = sorted((options.libraries / name).glob("lib/*.so"))
        content = b"".join(file.read_bytes() for file in files)
        digests[name] = hashlib.sha256(content).hexdigest()[:16]
    return digests


def _exit_status(command: list[str], rows_file: Path, seconds: float) -> int | None:
    """Runs a script, and returns None if it ran out of time. No process of it is left running."""
    python_path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    variables = {ROWS_VARIABLE: str(rows_file), "PYTHONPATH": python_path, "PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _read_rows(path: Path) -> list[dict[str, Any]]:
    """A script that was killed may have left half a line at the end."""
    lines = path.read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n")]


def run_benchmark(benchmark: Benchmark, options: Options, machine: Machine, seconds: float) -> Run:
    folders = {name: options.libraries.absolute() / name for name in benchmark.libraries}
    paths = {name: path.absolute() for name, path in options.paths.items()}
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        rows_file = Path(scratch, "rows.jsonl")
        rows_file.touch()
        values = folders | paths | {"seed": options.seed, "scratch": scratch}
        script, *arguments = benchmark.words(values)
        command = [sys.executable, str(ROOT / "benchmarks" / script), *arguments]
        exit_status = _exit_status(command, rows_file, seconds)
        rows = _read_rows(rows_file)

    if exit_status is None:
        status, reason = "timed out", f"it was stopped after {seconds:.0f} s"
    elif exit_status:
        status, reason = "failed", f"its exit status was {exit_status}"
    elif not rows:
        status, reason = "failed", "it recorded no rows"
    else:
        status, reason = "done", ""
    # The results are for others to read, so their command has names in the place of local paths.
    names = {name: name.upper() for name in values} | {"seed": options.seed}
    commits = {(folder / COMMIT_FILE).read_text().strip() for folder in folders.values()}
    return Run(
        status=status,
        reason=reason,
        command=shlex.join(benchmark.words(names)),
        date=date.today().isoformat(),
        seconds=round(time.monotonic() - started, 1),
        commit=", ".join(sorted(commits)),
        libraries=library_digests(benchmark, options),
        versions=machine.versions,
        rows=rows,
    )


def _results_so_far(path: Path, card: str) -> Results:
    results = read_results(path) if path.exists() else Results(card=card)
    if results.card != card:
        raise InputError(f"{path} is from the card {results.card}; give --results another file")
    return results


def measure(benchmarks: Mapping[str, Benchmark], options: Options, machine: Machine) -> bool:
    """Runs those that are not done yet, and returns whether each is now done or was skipped.

    The results file is written after each benchmark, so an interrupted run loses only one.
    """
    results = _results_so_far(options.results, machine.card)
    write_results(options.results, results)  # If this fails, no time has been spent yet.
    deadline = time.monotonic() + options.budget
    outcomes = {}
    succeeded = True
    for name, benchmark in benchmarks.items():
        earlier = results.runs.get(name)
        was_done = earlier is not None and earlier.status == "done"
        seconds_left = deadline - time.monotonic()
        if missing := what_is_missing(benchmark, options):
            reason = "; ".join(missing)
            outcomes[name] = f"skipped: {reason}"
            # Rows from a machine that had the peer are worth more than this reason.
            if earlier is None or not earlier.rows:
                results.runs[name] = Run(status="skipped", reason=reason)
        elif (
            was_done
            and not options.again
            and earlier.libraries == library_digests(benchmark, options)
        ):
            outcomes[name] = "done already"
        elif seconds_left < LEAST_USEFUL_SECONDS:
            outcomes[name] = "not started: the budget is spent"
            succeeded = False
        else:
            print(f"== {name}", flush=True)
            seconds = min(options.time_limit or benchmark.seconds, seconds_left)
            run = run_benchmark(benchmark, options, machine, seconds)
            results.runs[name] = run
            outcomes[name] = describe(run)
            succeeded = succeeded and run.status == "done"
        write_results(options.results, results)

    print(f"\n== {options.results}")
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}")
    return succeeded


def describe(run: Run) -> str:
    if run.status == "done":
        return f"done in {run.seconds:.0f} s, with {len(run.rows)} rows"
    kept = f"; {len(run.rows)} rows are kept" if run.rows else ""
    return f"{run.status}: {run.reason}{kept}"
