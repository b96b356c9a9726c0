"""Runs the program of host_time.c on our library and on cuBLASLt in turn, and records its figures.

cc -O2 -Ibuild/llm/include benchmarks/host_time.c -o build/host_time
python benchmarks/host_time.py build/host_time build/llm/lib/libllm.so
"""

import re
import subprocess
import sys

from cuda.pathfinder import load_nvidia_dynamic_lib
from recording import record

RUNS = 3
M = 1
FIGURES = re.compile(r"first result ([\d.]+) ms, host time ([\d.]+) us")


def main(program: str, our_library: str) -> None:
    libraries = {"ours": our_library, "cuBLASLt": load_nvidia_dynamic_lib("cublasLt").abs_path}
    for _ in range(RUNS):
        for side, library in libraries.items():
            output = subprocess.check_output([program, library, str(M)], text=True)
            print(output, end="", flush=True)
            ((first_result_ms, call_us),) = FIGURES.findall(output)
            record(side=side, first_result_ms=float(first_result_ms), call_us=float(call_us))


if __name__ == "__main__":
    main(*sys.argv[1:])
