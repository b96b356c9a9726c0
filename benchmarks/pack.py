"""Times the packing of all of Llama-3-8B's layers, from tensors that are on the GPU.

python benchmarks/pack.py build/w4
"""

import sys
import time

import torch
from recording import record
from torch_harness import LLAMA_SHAPES

import aotgemm

LAYERS = 32


def main(build):
    library = aotgemm.load(build)
    for stored_as in ("gptq", "compressed_tensors", "mxfp4"):
        dtype = "mxfp4" if stored_as == "mxfp4" else "int4"
        matrices = []
        for n, k in LLAMA_SHAPES * LAYERS:
            codes = torch.randint(0, 256, (n * k // 2,), dtype=torch.uint8)
            scales = torch.rand(n * k // 128).half()
            if dtype == "mxfp4":
                scales = torch.randint(118, 122, (n * k // 32,), dtype=torch.uint8)
            packed = torch.empty(getattr(library, f"packed_bytes_{dtype}")(n, k), dtype=torch.uint8)
            matrices.append((packed, aotgemm.Checkpoint(stored_as, n, k, codes, scales)))
        torch.cuda.synchronize()
        start = time.perf_counter()
        for packed, checkpoint in matrices:
            getattr(library, f"pack_{dtype}")(packed, checkpoint)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        print(f"{stored_as}: {seconds:.3f} s")
        record(format=stored_as, seconds=seconds)


if __name__ == "__main__":
    with torch.device("cuda"):
        main(*sys.argv[1:])
