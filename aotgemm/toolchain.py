"""The C compiler, and the templates that it compiles."""

import os
import shlex
import subprocess
from pathlib import Path

from aotgemm.errors import AotgemmError

TEMPLATES = Path(__file__).parent / "templates"

# Contraction would let the cost model round differently, and so choose differently, by machine.
# Without errno, its square roots need no libm.
C_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra")


def cc(*args: str | Path, cwd: Path | None = None) -> str:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *args]
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise AotgemmError(
            f"cannot run the C compiler '{command[0]}' ({error.strerror}); install one, or set CC"
        ) from None
    if done.returncode:
        raise AotgemmError(f"the C compiler '{command[0]}' failed:\n{done.stderr[-4000:]}".strip())
    return done.stdout
