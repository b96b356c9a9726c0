"""Runs `aotgemm bench` with the given arguments, and records its rows for the suite.

python benchmarks/recorded_bench.py build/llm --op llm_linear_bf16 --static-weights
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from recording import record


def main(arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        json_file = Path(folder, "bench.json")
        command = [sys.executable, "-m", "aotgemm", "bench", f"--json={json_file}", *arguments]
        if status := subprocess.call(command):
            return status
        results = json.loads(json_file.read_text())
    for row in results["rows"]:
        if row["peer_us"]:
            row["ratio"] = row["peer_us"] / row["us"]
            row["ratio_to_best"] = row["peer_best_us"] / row["us"]
        record(**row, apart=results["apart"], cublaslt=results["cublaslt"])
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
