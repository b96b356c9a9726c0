"""Measures a cold build's time and peak memory, for 30 variants and for 300."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(ops: int) -> str:
    """Each op has ten variants: nine tiles and the fallback."""
    tiles = [{"backend": "cute", "m": 64, "n": n} for n in range(32, 161, 16)]
    # Each op has a different constant, so that no two can share their kernels.
    epilogues = {f"e{index}": [{"expr": f"x * {index + 2}"}] for index in range(ops)}
    spec = {"name": "s", "archs": [90], "dtypes": ["bf16"], "tiles": tiles, "epilogues": epilogues}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "s.yaml").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "aotgemm", "build", "s.yaml"]
        environment = os.environ | {"AOTGEMM_CACHE_DIR": folder}
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("the build failed")
    seconds = time.monotonic() - start
    megabytes = usage.ru_maxrss / 1024
    return f"{10 * ops} variants: {seconds:.1f} s; its largest process took {megabytes:.0f} MB"


if __name__ == "__main__":
    print(measure(3), measure(30), sep="\n")
