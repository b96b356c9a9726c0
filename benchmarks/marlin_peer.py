"""Times the int4 kernel for sm_80, run from its PTX, against Marlin.

    aotgemm build benchmarks/portable.yaml
    python benchmarks/marlin_peer.py build/portable VLLM_OPS

VLLM_OPS is as in quantized_peers.py.
"""

import sys
from collections import defaultdict

import torch
from quantized_peers import check_and_time, marlin, ours
from ratios import spacing_name, summarise
from recording import record
from torch_harness import LLAMA_SHAPES, FourBitWeights, on_our_stream

import aotgemm


def main(folder, vllm_ops):
    torch.ops.load_library(vllm_ops)
    library = aotgemm.load(folder)
    ratios = defaultdict(list)
    for n, k in LLAMA_SHAPES:
        w = FourBitWeights("int4", n, k)
        contestants = [ours(library, w), marlin(w)]
        for m in (1, 16, 32):
            for apart, times in check_and_time(contestants, w, m).items():
                spacing = spacing_name(apart)
                ratio = times["marlin"] / times["ours"]
                ratios[spacing].append((ratio, (m, n, k)))
                record(m=m, n=n, k=k, apart=apart, us=times["ours"], ratio=ratio)
                print(f"{m}x{n}x{k} {spacing}: {times['ours']:.1f} us; {times['marlin']:.1f}")
    summarise(ratios)


if __name__ == "__main__":
    with on_our_stream(), torch.device("cuda"):
        main(*sys.argv[1:])
