"""Measures llama.cpp's prompt speed on the cuBLAS stand-in, over its speed on the real library.

    aotgemm build specs/cublas.yaml
    python benchmarks/llama_cpp.py LLAMA_BENCH REAL_CUBLAS_FOLDER build/aotblas/cublas

The model has eight of Llama-3-8B's layers, with random weights. Flash attention is off, so that
attention calls cuBLAS too. The two libraries take turns, and the median of their runs counts.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

from random_gguf import LLAMA_3_8B, write_model
from ratios import summarise
from recording import record

MODEL = replace(LLAMA_3_8B, layers=8, vocabulary=32000)
TYPES = ("F16", "BF16")

TOKENS = "32,128,333,512"  # the prompts' lengths, as llama-bench takes them
ROUNDS = 3
REPEATS = 20  # of each prompt in one round


def environment_with(program, folder):
    """Returns an environment in which the program loads cuBLAS from `folder`."""
    path = os.pathsep.join(filter(None, (folder, os.environ.get("LD_LIBRARY_PATH"))))
    environment = os.environ | {"LD_LIBRARY_PATH": path}
    loaded = subprocess.check_output(["ldd", program], env=environment, text=True)
    assert f"{Path(folder)}/libcublas.so" in loaded, f"it does not load cuBLAS from {folder}"
    return environment


def speeds(program, model, folder):
    """Returns the tokens a second, by the prompt's length."""
    command = [program, "-m", model, "-fa", "0", "-p", TOKENS, "-n", "0", "-r", str(REPEATS)]
    environment = environment_with(program, folder)
    done = subprocess.run([*command, "-o", "json"], env=environment, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return {row["n_prompt"]: median(row["samples_ts"]) for row in json.loads(done.stdout)}


def main(program, real_folder, our_folder):
    ratios = defaultdict(list)
    for kind in TYPES:
        runs = {real_folder: [], our_folder: []}
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model.gguf")
            write_model(model, replace(MODEL, file_type=kind))
            order = [real_folder, our_folder]
            for _ in range(ROUNDS):
                for folder in order:
                    runs[folder].append(speeds(program, model, folder))
                order.reverse()
        for tokens in runs[real_folder][0]:
            theirs = median(run[tokens] for run in runs[real_folder])
            ours = median(run[tokens] for run in runs[our_folder])
            print(f"{kind}, {tokens} tokens: {ours:.0f} a second; cuBLAS {theirs:.0f}", flush=True)
            ratios[kind].append((ours / theirs, tokens))
            record(model=kind, tokens=tokens, ratio=ours / theirs)
    summarise(ratios)


if __name__ == "__main__":
    main(*sys.argv[1:])
