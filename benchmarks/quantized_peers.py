"""Times 4-bit weights against Marlin, Machete and Humming, on Llama-3-8B's four shapes.

    aotgemm build specs/w4.yaml && aotgemm build benchmarks/narrow.yaml
    python benchmarks/quantized_peers.py build/w4 build/narrow VLLM_OPS [M ...]

VLLM_OPS is vllm/_C_stable_libtorch.abi3.so of the vllm 0.26.0 wheel, which has Marlin and Machete.
Humming is the package humming-kernels. Every contestant's result is checked before it is timed.

Each of `ours`, `marlin`, `machete` and `humming` prepares the weights for one *contestant*. That is
a function which takes A and D, and returns the calls to time, by name. A call either writes D or
returns its result.
"""

import sys
from collections import defaultdict
from functools import partial

import torch
from humming_peer import Humming
from ratios import spacing_name, summarise
from recording import record
from torch_harness import (
    BF16,
    LLAMA_SHAPES,
    FourBitWeights,
    TensorCopies,
    launches_in_a_graph,
    on_our_stream,
    time_calls,
)

import aotgemm

ALL_M = (1, 16, 32, 64, 128, 256, 1024, 4096)
# The summary has a line for each of these ranges of M.
M_RANGES = {"1 to 64": range(1, 65), "128, 256": range(65, 257), "1024 up": range(257, 2**31)}
# The ids of vLLM's ScalarType for each kind of weight.
VLLM_TYPES = {"int4": 1125899907892224, "mxfp4": 562949953487106}


def ours(library, w, dtype=None, epilogue="linear", name="ours", share_read=1):
    """This contestant also takes the op's fields. The op's dtype is `w.kind` unless it is given."""
    copies = TensorCopies(w.packed(library, dtype), share_read=share_read)
    op = getattr(library, f"{epilogue}_{dtype or w.kind}")
    workspace = torch.empty(32 << 20, dtype=torch.uint8)

    def run(a, d, **fields):
        (packed,) = copies.next()
        return op(a, packed, d, static_weights=True, workspace=workspace, **fields)

    return lambda a, d, **fields: {name: partial(run, a, d, **fields)}


def marlin(w):
    ops = torch.ops._C
    no_order = torch.empty(0, dtype=torch.int32)
    codes = ops.gptq_marlin_repack(w.codes.T.contiguous(), no_order, w.k, w.n, 4, False)
    # Marlin wants its scales permuted.
    scales = w.scales.T.reshape(-1, 8, 8).transpose(1, 2).reshape(-1, 4)
    if w.kind == "mxfp4":
        scales = scales[:, [0, 2, 1, 3]].contiguous().view(torch.float8_e8m0fnu)
    copies = TensorCopies(codes, scales.view(-1, w.n))
    locks = torch.zeros(w.n, dtype=torch.int32)
    unused_tensors = [None] * 5

    def run(a, d):
        codes, scales = copies.next()
        problem = (VLLM_TYPES[w.kind], len(a), w.n, w.k, True, False, True, False)
        ops.marlin_gemm(a, d, codes, None, scales, *unused_tensors, locks, *problem)

    return lambda a, d: {"marlin": partial(run, a, d)}


def schedule_suits(m, schedule):
    """A schedule's name starts with its tile, as in 128x16. The second number is along M."""
    tile = schedule.split("_")[0]
    tile_m = int(tile.split("x")[1])
    return min(m, 256) / 4 <= tile_m <= max(2 * m, 16)


def machete(w):
    """It runs with the schedule that it chooses itself, and with each schedule that suits M."""
    ops = torch.ops._C
    int4 = VLLM_TYPES["int4"]
    packed = ops.machete_prepack_B(w.codes.T, BF16, int4, BF16)
    copies = TensorCopies(packed, w.scales.T.contiguous())
    schedules = ops.machete_supported_schedules(BF16, int4, BF16, None, None, None, None)

    def run(a, schedule):
        codes, scales = copies.next()
        return ops.machete_mm(a, codes, int4, None, scales, None, 128, None, None, schedule)

    def calls(a, d):
        suitable = [schedule for schedule in schedules if schedule_suits(len(a), schedule)]
        return {f"machete {schedule}": partial(run, a, schedule) for schedule in (None, *suitable)}

    return calls


def humming(w, all_m):
    """It runs the kernel that its heuristic chooses, with and without dependent launch."""
    peer = Humming(w, all_m)
    peer.compile()
    return peer.contestant()


def launches_for(m, w, fp8=False):
    """A call takes about the longest of a launch, reading the weights, and the arithmetic."""
    estimate_us = max(8, w.n * w.k / 5e6, m * w.n * w.k / (7e8 if fp8 else 3.5e8))
    return launches_in_a_graph(estimate_us, w.codes.nbytes + w.scales.nbytes)


def check_and_time(contestants, w, m):
    """Returns the times by name, for `apart` false and, up to M = 256, for `apart` true."""
    a = torch.randn(m, w.k, dtype=BF16)
    d = torch.empty(m, w.n, dtype=BF16)
    calls = {}
    for contestant in contestants:
        calls |= contestant(a, d)
    expected = (a @ w.values.T).float()
    for name, call in calls.items():
        d.fill_(torch.nan)
        result = call()
        error = ((d if result is None else result) - expected).norm() / expected.norm()
        assert error < 8e-3, f"{name} is wrong by {error}"
    spacings = (False, True) if m <= 256 else (False,)
    return {apart: time_calls(calls, launches_for(m, w), apart) for apart in spacings}


def measure_matrix(folder, kind, n, k, all_m):
    """Prints each time, and yields the summary's key, the ratio and the shape."""
    with torch.device("cuda"):
        w = FourBitWeights(kind, n, k)
        contestants = [ours(aotgemm.load(folder), w), marlin(w), humming(w, all_m)]
        if kind == "int4":
            contestants.append(machete(w))
    for m in all_m:
        with torch.device("cuda"):
            results = check_and_time(contestants, w, m)
        shape = f"{m}x{n}x{k}"
        range_name = next(name for name, values in M_RANGES.items() if m in values)
        for apart, times in results.items():
            spacing = spacing_name(apart)
            our_us = times.pop("ours")
            peer = min(times, key=times.get)
            peer_us = times[peer]
            print(f"{kind} {shape} {spacing}: {our_us:.1f} us; {peer} {peer_us:.1f}", flush=True)
            ratio = peer_us / our_us
            record(weights=kind, m=m, n=n, k=k, apart=apart, us=our_us, peer=peer, ratio=ratio)
            yield f"{kind}, {range_name}, {spacing}", ratio, shape


def main(int4_folder, mxfp4_folder, vllm_ops, *m_arguments):
    torch.ops.load_library(vllm_ops)
    all_m = tuple(map(int, m_arguments)) or ALL_M
    ratios = defaultdict(list)
    for kind, folder in (("int4", int4_folder), ("mxfp4", mxfp4_folder)):
        for n, k in LLAMA_SHAPES:
            for key, ratio, shape in measure_matrix(folder, kind, n, k, all_m):
                ratios[key].append((ratio, shape))
    summarise(ratios)


if __name__ == "__main__":
    with on_our_stream():
        main(*sys.argv[1:])
