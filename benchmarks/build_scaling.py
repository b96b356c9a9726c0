"""A cold build's time and peak memory, for a spec and for one with ten times its variants."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(ops: int) -> str:
    tiles = [{"backend": "cute", "m": 64, "n": n} for n in range(32, 161, 16)]
    # A constant of its own keeps each op from sharing another's kernels.
    epilogues = {f"e{index}": [{"expr": f"x * {index + 2}"}] for index in range(ops)}
    spec = {"name": "s", "archs": [90], "dtypes": ["bf16"], "tiles": tiles, "epilogues": epilogues}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "s.yaml").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "aotgemm", "build", "s.yaml"]
        start, environment = time.monotonic(), os.environ | {"AOTGEMM_CACHE_DIR": folder}
        process = subprocess.Popen(command, cwd=folder, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("the build failed")
    seconds, megabytes = time.monotonic() - start, usage.ru_maxrss / 1024
    return f"{10 * ops} variants: {seconds:.1f} s; its largest process took {megabytes:.0f} MB"


if __name__ == "__main__":
    print(measure(3), measure(30), sep="\n")
