"""sm_80's int4 kernel, from its PTX, against Marlin.

    aotgemm build benchmarks/portable.yaml
    python benchmarks/marlin_peer.py build/portable VLLM_OPS

VLLM_OPS is as in quantized_peers.py.
"""

import sys
from collections import defaultdict

import torch
from on_torch import LLAMA_SHAPES, Weights, on_our_stream
from quantized_peers import contest, marlin, ours
from ratios import summarise

import aotgemm


def main(folder, vllm_ops):
    torch.ops.load_library(vllm_ops)
    library, ratios = aotgemm.load(folder), defaultdict(list)
    for n, k in LLAMA_SHAPES:
        w = Weights("int4", n, k)
        makers = [ours(library, w), marlin(w)]
        for m in (1, 16, 32):
            for apart, times in contest(makers, w, m).items():
                spacing = "apart" if apart else "back to back"
                ratios[spacing].append((times["marlin"] / times["ours"], (m, n, k)))
                print(f"{m}x{n}x{k} {spacing}: {times['ours']:.1f} us; {times['marlin']:.1f}")
    summarise(ratios)


if __name__ == "__main__":
    with on_our_stream(), torch.device("cuda"):
        main(*sys.argv[1:])
