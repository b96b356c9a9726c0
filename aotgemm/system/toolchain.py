"""The C compiler and the archiver, and the templates that they get."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from aotgemm.errors import AotgemmError, InputError

PACKAGE = Path(__file__).parent.parent
TEMPLATES = PACKAGE / "templates"

# Contraction would let the cost model round differently, and so choose differently, by machine.
C_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-ffp-contract=off", "-Wall", "-Wextra")


def cc(*args: str | Path, cwd: Path | None = None) -> str:
    """Compiles for the machine that the library will run on."""
    return _run("the C compiler", "CC", "cc", args, cwd)


def host_cc(*args: str | Path) -> str:
    """Compiles for this machine, which CC may not."""
    variable = "CC_FOR_BUILD" if os.environ.get("CC_FOR_BUILD") or shutil.which("cc") else "CC"
    return _run("the C compiler", variable, "cc", args, None)


def ar(archive: str, member: str, cwd: Path) -> None:
    # D leaves out times and owners.
    _run("the archiver", "AR", "ar", ("rcsD", archive, member), cwd)


def _command(variable: str, default: str) -> list[str]:
    """Relative paths become absolute, as the command may run in another folder."""
    try:
        words = shlex.split(os.environ.get(variable, "")) or [default]
    except ValueError as error:
        raise InputError(f"cannot read {variable}={os.environ[variable]!r}: {error}") from None
    words[0] = shutil.which(words[0]) or words[0]
    return [str(Path(w).absolute()) if "/" in w and Path(w).exists() else w for w in words]


def _run(
    tool: str, variable: str, default: str, args: Sequence[str | Path], cwd: Path | None
) -> str:
    command = [*_command(variable, default), *args]
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise AotgemmError(
            f"cannot run {tool} '{command[0]}' ({error.strerror}); install one, or set {variable}"
        ) from None
    if done.returncode:
        raise AotgemmError(f"{tool} '{command[0]}' failed:\n{done.stderr[-4000:]}".strip())
    return done.stdout
