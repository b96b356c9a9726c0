"""Block-scaled FP8 against DeepGEMM: dense, and grouped as in a mixture of experts.

    aotgemm build benchmarks/peers.yaml && python benchmarks/deep_gemm_peer.py build/peers

It needs PyTorch, nvcc, and the package `deep_gemm`; vllm's wheel has one in vllm/third_party. The
peer is DeepGEMM's fastest way: with or without dependent launch, and for groups its contiguous or
its masked layout. Every contestant's result is checked before it is timed.
"""

import sys
from collections import defaultdict
from functools import partial
from itertools import product

import deep_gemm
import numpy as np
import torch
from on_torch import BF16, LLAMA_SHAPES, Rotation, on_our_stream, time_calls
from ratios import summarise

import aotgemm

DENSE = (*LLAMA_SHAPES, (2112, 7168), (24576, 1536), (7168, 2048))
GROUPED = ((32, 4096, 7168), (32, 7168, 2048), (128, 1536, 2048), (128, 2048, 768))
BLOCK = 128


def quantized(*shape, rows_in_block=1):
    *batch, rows, k = shape
    scales = (torch.rand(*batch, -(-rows // rows_in_block), k // BLOCK) + 0.5) / 32
    return (torch.randn(shape, dtype=BF16) * 32).to(torch.float8_e4m3fn), scales


def exact_product(a, a_scale, w, w_scale):
    w_scale = w_scale.repeat_interleave(BLOCK, 0)[: len(w)]
    a, w = (x.double() * s.repeat_interleave(BLOCK, 1) for x, s in ((a, a_scale), (w, w_scale)))
    return a @ w.T


def with_and_without_overlap(name, call):
    def run(overlaps):
        deep_gemm.set_pdl(overlaps)
        return call()

    return {f"{name} pdl={overlaps}": partial(run, overlaps) for overlaps in (False, True)}


def dense(ours, m, n, k):
    """The calls, each of which returns a function that reads its result; and the right result."""
    (a, a_scale), (w, w_scale) = quantized(m, k), quantized(n, k, rows_in_block=BLOCK)
    a_scale, d = deep_gemm.get_mn_major_tma_aligned_tensor(a_scale), torch.empty(m, n, dtype=BF16)
    copies = Rotation(w)

    def own(op):
        op(a, *copies.next(), d, a_scale=a_scale, w_scale=w_scale)
        return lambda: d

    def theirs():
        deep_gemm.fp8_gemm_nt((a, a_scale), (*copies.next(), w_scale), d)
        return lambda: d

    calls = {name: partial(own, op) for name, op in ours.items()}
    return calls | with_and_without_overlap("dense", theirs), exact_product(a, a_scale, w, w_scale)


def grouped(ours, rows, groups, n, k):
    """Each row picks its group at random."""
    counts = np.random.default_rng(0).multinomial(rows * groups, [1 / groups] * groups).tolist()
    (a, a_scale), (w, w_scale) = (
        quantized(sum(counts), k),
        quantized(groups, n, k, rows_in_block=BLOCK),
    )
    copies, d = Rotation(w), torch.empty(len(a), n, dtype=BF16)
    offsets = torch.tensor([0, *np.cumsum(counts)], dtype=torch.int32)
    by_column = deep_gemm.get_mn_major_tma_aligned_tensor(a_scale)

    def own(op):
        op(a, *copies.next(), d, offsets=offsets, a_scale=by_column, w_scale=w_scale)
        return lambda: d

    def laid_out(lengths, *shape):
        """A, its scales and D with that much room for each group; and where the rows are."""
        starts = np.cumsum([0, *lengths[:-1]])
        places = torch.cat([torch.arange(s, s + c) for s, c in zip(starts, counts, strict=True)])
        codes, scales = quantized(sum(lengths), k)
        codes.view(torch.uint8)[places], scales[places] = a.view(torch.uint8), a_scale
        scales = deep_gemm.get_mn_major_tma_aligned_tensor(scales.view(*shape, -1))
        return (codes.view(*shape, k), scales), torch.empty(*shape, n, dtype=BF16), places

    def theirs(function, given, result, places, *more):
        function(given, (*copies.next(), w_scale), result, *more)
        return lambda: result.view(-1, n)[places]

    lengths = [count + -count % BLOCK for count in counts]
    side_by_side, most = laid_out(lengths, sum(lengths)), max(lengths)
    group_of_row = torch.full((sum(lengths),), -1, dtype=torch.int32)
    group_of_row[side_by_side[2]] = torch.repeat_interleave(offsets.diff()).int()
    layouts = {
        "contiguous": (deep_gemm.m_grouped_fp8_gemm_nt_contiguous, *side_by_side, group_of_row),
        "masked": (
            deep_gemm.m_grouped_fp8_gemm_nt_masked,
            *(*laid_out([most] * groups, groups, most), offsets.diff(), rows),
        ),
    }
    calls = {name: partial(own, op) for name, op in ours.items()}
    for name, arguments in layouts.items():
        calls |= with_and_without_overlap(name, partial(theirs, *arguments))
    parts = zip(a.split(counts), a_scale.split(counts), w, w_scale, strict=True)
    return calls, torch.cat([exact_product(*part) for part in parts])


def contest(make, ours, *sizes, spacings=(False, True)):
    """Times by name, back to back and apart."""
    with torch.device("cuda"):
        calls, expected = make(ours, *sizes)
    for name, call in calls.items():
        read = call()
        error = (read() - expected).norm() / expected.norm()
        assert error < 4e-3, f"{name} is wrong by {error}"
        read().fill_(torch.nan)
    estimate_us = np.prod(sizes) / 6e8
    return {apart: time_calls(calls, estimate_us, apart) for apart in spacings}


def main(folder):
    library, ratios = aotgemm.load(folder), defaultdict(list)
    work = [(dense, library.linear_block, m, *nk) for m, nk in product((512, 4096), DENSE)]
    work += [(grouped, library.experts_block, m, *gnk) for m, gnk in product((128, 512), GROUPED)]
    for make, op, *sizes in work:
        for apart, times in contest(make, {"ours": op}, *sizes).items():
            own, peer = times.pop("ours"), min(times.values())
            key = f"{make.__name__}, {sizes[0]} rows, {'apart' if apart else 'back to back'}"
            ratios[key].append((peer / own, sizes))
            print(f"{key} {sizes}: {own:.1f} us; DeepGEMM {peer:.1f}", flush=True)
    summarise(ratios)


if __name__ == "__main__":
    with on_our_stream():
        main(*sys.argv[1:])
