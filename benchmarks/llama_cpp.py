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
from pathlib import Path
from statistics import median

import gguf
import ml_dtypes
import numpy as np
from ratios import summarise

LAYERS = 8
HIDDEN = 4096
KV_WIDTH = 1024
INNER = 14336
VOCABULARY = 32000
MATRICES = {
    "attn_q": (HIDDEN, HIDDEN),
    "attn_k": (KV_WIDTH, HIDDEN),
    "attn_v": (KV_WIDTH, HIDDEN),
    "attn_output": (HIDDEN, HIDDEN),
    "ffn_down": (HIDDEN, INNER),
    "ffn_gate": (INNER, HIDDEN),
    "ffn_up": (INNER, HIDDEN),
}
TYPES = {"F16": np.float16, "BF16": ml_dtypes.bfloat16}

TOKENS = "32,128,333,512"  # the prompts' lengths, as llama-bench takes them
ROUNDS = 3
REPEATS = 20  # of each prompt in one round


def write_model(path, kind):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(32)
    writer.add_head_count_kv(8)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    # Every matrix repeats one run of random numbers, which is quicker than drawing them all.
    noise = (np.random.default_rng(0).standard_normal(1_000_003) / 128).astype(TYPES[kind])
    noise = np.resize(noise.view(np.int16), VOCABULARY * HIDDEN)
    matrices = {f"blk.{i}.{name}": size for i in range(LAYERS) for name, size in MATRICES.items()}
    for name, size in (matrices | {"token_embd": (VOCABULARY, HIDDEN)}).items():
        values = noise[: np.prod(size)].reshape(size)
        writer.add_tensor(f"{name}.weight", values, raw_dtype=gguf.GGMLQuantizationType[kind])
    norms = [f"blk.{i}.{name}" for i in range(LAYERS) for name in ("attn_norm", "ffn_norm")]
    for name in (*norms, "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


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
            write_model(model, kind)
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
    summarise(ratios)


if __name__ == "__main__":
    main(*sys.argv[1:])
