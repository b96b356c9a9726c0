"""Times transformers in eager mode, with and without the cuBLAS stand-in's preload.

    aotgemm build specs/cublas.yaml
    python benchmarks/eager_models.py build/aotblas/cublas/libaotblas_preload.so

The models are eight of Llama-3-8B's layers and BERT-base, in bf16 with random weights. The host is
the limit, so each side has two processes, and all four take turns on one core.
"""

import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import median

from recording import record

TOKENS = (1, 32, 128, 512)
ROUNDS = 9
REPEATS = 4  # the forward passes in one round


def run_worker():
    """Answers each line that names a model and a length with the seconds of a forward pass."""
    import torch
    import transformers as hf

    torch.set_default_device("cuda")
    torch.set_default_dtype(torch.bfloat16)
    torch.set_grad_enabled(False)
    sizes = {"intermediate_size": 14336, "num_key_value_heads": 8, "num_hidden_layers": 8}
    models = {
        "llama": hf.LlamaForCausalLM(hf.LlamaConfig(**sizes)).eval(),
        "bert": hf.BertModel(hf.BertConfig()).eval(),
    }
    for name, length in map(str.split, sys.stdin):
        tokens = torch.randint(0, 30000, (1, int(length)))
        times = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            models[name](tokens)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        # After its warm-up, each worker moves to the same core.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        print(median(times), flush=True)


def start_worker(preload):
    """An empty `preload` leaves the worker on the real cuBLAS."""
    return subprocess.Popen(
        [sys.executable, __file__],
        env=os.environ | {"LD_PRELOAD": preload},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )


def main(preload):
    preloads = {"theirs": "", "ours": str(Path(preload).resolve())}
    sides = ("theirs", "ours", "theirs", "ours")
    workers = [start_worker(preloads[side]) for side in sides]
    for name, tokens in product(("llama", "bert"), TOKENS):
        times = {"theirs": [], "ours": []}
        for round_number in range(1 + ROUNDS):
            for side, worker in zip(sides, workers, strict=True):
                print(name, tokens, file=worker.stdin)
                seconds = float(worker.stdout.readline())
                if round_number > 0:  # the first round is a warm-up
                    times[side].append(seconds)
        theirs = median(times["theirs"])
        ours = median(times["ours"])
        print(f"{name}, {tokens} tokens: {ours * 1e3:.2f} ms, {theirs / ours:.3f} times as fast")
        record(model=name, tokens=tokens, ratio=theirs / ours)
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        run_worker()
