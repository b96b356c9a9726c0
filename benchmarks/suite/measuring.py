"""Runs benchmarks on built libraries, each in its own process. This needs no kernel compiler."""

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
from collections.abc import Collection, Mapping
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
from benchmarks.suite.catalog import PATHS, Benchmark, placeholders
from benchmarks.suite.fingerprints import module_version, path_digest
from benchmarks.suite.results import Results, Run, read_results, write_results

# Each library's folder has its commit, because a GPU machine may get the files without git's.
COMMIT_FILE = "commit.txt"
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
    without: Collection[str] = ()
    seed: int = 1
    again: bool = False
    time_limit: float | None = None
    budget: float = inf


class Setup(NamedTuple):
    """These are the fields of a Run that have to be unchanged for it to count as done already."""

    command: str
    libraries: dict[str, str]
    paths: dict[str, str]
    versions: dict[str, str]

    def changes_since(self, run: Run) -> list[str]:
        return [name for name in self._fields if getattr(self, name) != getattr(run, name)]


def this_machine() -> Machine:
    """This creates no CUDA context, so that each benchmark has the GPU to itself."""
    call("cuInit", 0)
    driver = call("cuDriverGetVersion")
    versions = {
        "aotgemm": __version__,
        "python": platform.python_version(),
        "cuda driver": f"{driver // 1000}.{driver % 1000 // 10}",
    }
    with suppress(importlib.metadata.PackageNotFoundError):
        versions["nvidia-cublas"] = importlib.metadata.version("nvidia-cublas")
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


def setup_of(benchmark: Benchmark, options: Options, machine: Machine) -> Setup:
    """It has only what this benchmark uses, so that installing another's peer changes nothing."""
    used = placeholders(benchmark.command_given(options.paths))
    # The results are for others to read, so their command has names in the place of local paths.
    names = {name: name.upper() for name in used} | {"seed": options.seed}
    return Setup(
        command=shlex.join(benchmark.words(names, options.without)),
        libraries={
            name: path_digest(options.libraries / name, "**/*.so*") for name in benchmark.libraries
        },
        paths={
            name: path_digest(path, PATHS[name].files)
            for name, path in options.paths.items()
            if name in used
        },
        versions=machine.versions | {name: module_version(name) for name in benchmark.modules},
    )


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


def run_benchmark(benchmark: Benchmark, options: Options, setup: Setup, seconds: float) -> Run:
    folders = {name: options.libraries.absolute() / name for name in benchmark.libraries}
    paths = {name: path.absolute() for name, path in options.paths.items()}
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        rows_file = Path(scratch, "rows.jsonl")
        rows_file.touch()
        values = folders | paths | {"seed": options.seed, "scratch": scratch}
        script, *arguments = benchmark.words(values, options.without)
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
    commits = {(folder / COMMIT_FILE).read_text().strip() for folder in folders.values()}
    return Run(
        status=status,
        reason=reason,
        without=[peer for peer in benchmark.peers if peer in options.without],
        date=date.today().isoformat(),
        seconds=round(time.monotonic() - started, 1),
        commit=", ".join(sorted(commits)),
        rows=rows,
        **setup._asdict(),
    )


def _results_so_far(path: Path, card: str) -> Results:
    results = read_results(path) if path.exists() else Results(card=card)
    if results.card != card:
        raise InputError(f"{path} is from the card {results.card}; give --results another file")
    return results


class Outcome(NamedTuple):
    text: str
    succeeded: bool


def _measure_one(
    name: str,
    benchmark: Benchmark,
    options: Options,
    machine: Machine,
    runs: dict[str, Run],
    deadline: float,
) -> Outcome:
    """Runs a benchmark if it has to and can, and updates its entry in `runs`."""
    earlier = runs.get(name)
    if missing := what_is_missing(benchmark, options):
        reason = "; ".join(missing)
        # Rows from a machine that had the peer are worth more than this reason.
        if earlier is None or not earlier.rows:
            runs[name] = Run(status="skipped", reason=reason)
        return Outcome(f"skipped: {reason}", succeeded=True)

    setup = setup_of(benchmark, options, machine)
    finished = earlier if earlier and earlier.status == "done" else None
    changes = setup.changes_since(finished) if finished else []
    if finished and not changes and not options.again:
        return Outcome("done already", succeeded=True)
    seconds_left = deadline - time.monotonic()
    if seconds_left < LEAST_USEFUL_SECONDS:
        return Outcome("not started: the budget is spent", succeeded=False)

    why_again = f", as its {' and '.join(changes)} changed" if changes else ""
    print(f"== {name}{why_again}", flush=True)
    seconds = min(options.time_limit or benchmark.seconds, seconds_left)
    run = run_benchmark(benchmark, options, setup, seconds)
    if finished and run.status != "done":
        finished.failed_rerun = f"a rerun on {run.date} {run.status}: {run.reason}"
        text = f"{run.status}: {run.reason}; the finished run of {finished.date} is kept"
        return Outcome(text, succeeded=False)
    runs[name] = run
    return Outcome(describe(run), succeeded=run.status == "done")


def measure(benchmarks: Mapping[str, Benchmark], options: Options, machine: Machine) -> bool:
    """Runs those that are not done yet, and returns whether each is now done or was skipped.

    The results file is written after each benchmark, so an interrupted run loses only one.
    """
    results = _results_so_far(options.results, machine.card)
    write_results(options.results, results)  # If this fails, no time has been spent yet.
    deadline = time.monotonic() + options.budget
    outcomes = {}
    for name, benchmark in benchmarks.items():
        outcomes[name] = _measure_one(name, benchmark, options, machine, results.runs, deadline)
        write_results(options.results, results)

    print(f"\n== {options.results}")
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome.text}")
    return all(outcome.succeeded for outcome in outcomes.values())


def describe(run: Run) -> str:
    if run.status == "done":
        return f"done in {run.seconds:.0f} s, with {len(run.rows)} rows"
    kept = f"; {len(run.rows)} rows are kept" if run.rows else ""
    return f"{run.status}: {run.reason}{kept}"
