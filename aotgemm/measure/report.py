"""`aotgemm report`: verifies, tunes and benchmarks, and keeps all that they say in one file."""

import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import click

from aotgemm.binding.driver import call
from aotgemm.check.gpu import gpu
from aotgemm.check.selection import Selection
from aotgemm.errors import AotgemmError, InputError
from aotgemm.formats.manifest import Manifest, read_manifest
from aotgemm.formats.tuning import read_tuning
from aotgemm.version import __version__


def run(selection: Selection, output: Path | None, tuning: Path | None) -> None:
    manifest = read_manifest(selection.folder)
    output = output or Path(f"{manifest.name}.report.txt")
    tuning = tuning or Path(f"{manifest.name}.tuning.jsonl")
    if output.resolve() == tuning.resolve():
        raise InputError(f"{output} cannot be both the report and the tuning file")
    if tuning.is_file():
        read_tuning(tuning)  # a damaged one is refused before the GPU time is spent
    selection.load()
    steps = (["verify"], ["tune", f"--output={tuning}"], ["bench", "--best-algo"])
    with output.open("w", encoding="utf-8") as file:
        say = partial(_say, file)
        for line in _setting(manifest):
            say(line)
        failed = [step[0] for step in steps if _run_step([*step, *selection.arguments()], say)]
        if tuning.is_file():
            file.write(f"\n== {tuning.name}\n{tuning.read_text('utf-8')}")
    if failed:
        raise AotgemmError(f"{' and '.join(failed)} failed; attach {output} to a bug report")
    click.echo(
        f"\nWrote {output} and {tuning}. Name the latter as `tuning:` in the spec, and build."
    )


def _say(file: TextIO, line: str) -> None:
    """At once, so that a run that hangs leaves what came before."""
    click.echo(line)
    print(line, file=file, flush=True)


def _setting(manifest: Manifest) -> Iterator[str]:
    own, driver = gpu(), call("cuDriverGetVersion")
    yield f"aotgemm {__version__} on {platform.platform()}, Python {platform.python_version()}"
    yield f"library {manifest.name}, built by aotgemm {manifest.aotgemm}"
    yield f"{own.name}: sm_{own.arch}, {own.sms} SMs at {own.hertz / 1e6:.0f} MHz"
    yield f"L2 {own.l2_bytes >> 20} MiB, DRAM {own.dram_bytes_per_s / 1e9:.0f} GB/s"
    yield f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}"


def _run_step(arguments: list[str], say: Callable[[str], None]) -> int:
    """In a process of its own, because a kernel that faults ends its process's use of the GPU."""
    say(f"\n== aotgemm {' '.join(arguments)}")
    command = [sys.executable, "-u", "-m", "aotgemm", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                say(line.rstrip())
        except BaseException:
            process.kill()
            raise
    say(f"exit status {process.returncode}")
    return process.returncode
