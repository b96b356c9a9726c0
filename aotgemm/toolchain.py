"""The C compiler and the archiver, and the templates that they get."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from aotgemm.errors import AotgemmError

TEMPLATES = Path(__file__).parent / "templates"

# Contraction would let the cost model round differently, and so choose differently, by machine.
C_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-ffp-contract=off", "-Wall", "-Wextra")


def cc(*args: str | Path, cwd: Path | None = None) -> str:
    return _run("the C compiler", "CC", args, cwd)


def ar(archive: str, member: str, cwd: Path) -> None:
    _run("the archiver", "AR", ("rcsD", archive, member), cwd)  # D leaves out times and owners


def _run(tool: str, variable: str, args: Sequence[str | Path], cwd: Path | None) -> str:
    command = [*shlex.split(os.environ.get(variable) or variable.lower()), *args]
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise AotgemmError(
            f"cannot run {tool} '{command[0]}' ({error.strerror}); install one, or set {variable}"
        ) from None
    if done.returncode:
        raise AotgemmError(f"{tool} '{command[0]}' failed:\n{done.stderr[-4000:]}".strip())
    return done.stdout
