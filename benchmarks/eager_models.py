"""transformers in eager mode, with and without the stand-in for cuBLAS in front of the real one.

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

TOKENS, ROUNDS, REPEATS = (1, 32, 128, 512), 9, 4


def work():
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
        tokens, times = torch.randint(0, 30000, (1, int(length))), []
        for _ in range(REPEATS):
            start = time.perf_counter()
            models[name](tokens)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        print(median(times), flush=True)


def main(preload):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    workers = [
        subprocess.Popen(
            [sys.executable, __file__], env=os.environ | {"LD_PRELOAD": own}, **options
        )
        for own in ("", str(Path(preload).resolve())) * 2
    ]
    for name, tokens in product(("llama", "bert"), TOKENS):
        times = []
        for worker in workers * (1 + ROUNDS):
            print(name, tokens, file=worker.stdin)
            times.append(float(worker.stdout.readline()))
        theirs, own = (median(times[len(workers) + side :: 2]) for side in (0, 1))
        print(f"{name}, {tokens} tokens: {own * 1e3:.2f} ms, {theirs / own:.3f} times as fast")
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else work()
