"""Times block-scaled FP8 against DeepGEMM: dense, and grouped as in a mixture of experts.

    aotgemm build benchmarks/peers.yaml && python benchmarks/deep_gemm_peer.py build/peers

It needs PyTorch, nvcc, and the package `deep_gemm`; vllm's wheel has one in vllm/third_party. The
peer is DeepGEMM's fastest way: with or without dependent launch, and for groups its contiguous or
its masked layout. Every contestant's result is checked before it is timed.
"""

import sys
from collections import defaultdict
from functools import partial
from itertools import product
from typing import NamedTuple

import deep_gemm
import numpy as np
import torch
from ratios import spacing_name, summarise
from recording import record
from torch_harness import (
    BF16,
    LLAMA_SHAPES,
    TensorCopies,
    launches_in_a_graph,
    on_our_stream,
    time_calls,
)

import aotgemm

# These have N and K. The last three are DeepSeek-V3's.
DENSE = (*LLAMA_SHAPES, (2112, 7168), (24576, 1536), (7168, 2048))
# These have the number of groups, N and K.
GROUPED = ((32, 4096, 7168), (32, 7168, 2048), (128, 1536, 2048), (128, 2048, 768))
BLOCK = 128
MULTIPLY_ADDS_PER_US = 6e8  # a rough rate, which only sets the length of a graph


class Padded(NamedTuple):
    """A grouped product's A and D as DeepGEMM takes them, with unused rows after each group."""

    a: torch.Tensor
    a_scale: torch.Tensor
    d: torch.Tensor
    used_rows: torch.Tensor  # where each row of the unpadded A and D lies


def random_fp8(*shape, rows_in_block=1):
    """Returns FP8 values of this shape, and their block scales."""
    *batch, rows, k = shape
    scales = (torch.rand(*batch, -(-rows // rows_in_block), k // BLOCK) + 0.5) / 32
    return (torch.randn(shape, dtype=BF16) * 32).to(torch.float8_e4m3fn), scales


def exact_product(a, a_scale, w, w_scale):
    w_scale = w_scale.repeat_interleave(BLOCK, 0)[: len(w)]
    a = a.double() * a_scale.repeat_interleave(BLOCK, 1)
    w = w.double() * w_scale.repeat_interleave(BLOCK, 1)
    return a @ w.T


def with_and_without_overlap(name, call):
    """Returns two contestants by name: DeepGEMM's `call` without and with dependent launch."""

    def run(overlaps):
        deep_gemm.set_pdl(overlaps)
        return call()

    return {f"{name} pdl={overlaps}": partial(run, overlaps) for overlaps in (False, True)}


def dense(op, m, n, k):
    """Returns the contestants' calls by name, and the right result.

    Each call returns a function that reads its result, so that the reading is not timed.
    """
    a, a_scale = random_fp8(m, k)
    w, w_scale = random_fp8(n, k, rows_in_block=BLOCK)
    a_scale = deep_gemm.get_mn_major_tma_aligned_tensor(a_scale)
    d = torch.empty(m, n, dtype=BF16)
    copies = TensorCopies(w)

    def ours():
        (w_copy,) = copies.next()
        op(a, w_copy, d, a_scale=a_scale, w_scale=w_scale)
        return lambda: d

    def theirs():
        (w_copy,) = copies.next()
        deep_gemm.fp8_gemm_nt((a, a_scale), (w_copy, w_scale), d)
        return lambda: d

    calls = {"ours": ours} | with_and_without_overlap("dense", theirs)
    return calls, exact_product(a, a_scale, w, w_scale)


def pad_groups(a, a_scale, n, counts, lengths, row_shape):
    """Gives each group room for `lengths` rows, of which it uses `counts`. In the result, the rows
    have the axes `row_shape`."""
    k = a.shape[1]
    starts = np.cumsum([0, *lengths[:-1]])
    used_rows = torch.cat(
        [torch.arange(start, start + count) for start, count in zip(starts, counts, strict=True)]
    )
    codes, scales = random_fp8(sum(lengths), k)
    codes.view(torch.uint8)[used_rows] = a.view(torch.uint8)
    scales[used_rows] = a_scale
    return Padded(
        a=codes.view(*row_shape, k),
        a_scale=deep_gemm.get_mn_major_tma_aligned_tensor(scales.view(*row_shape, -1)),
        d=torch.empty(*row_shape, n, dtype=BF16),
        used_rows=used_rows,
    )


def grouped(op, rows, groups, n, k):
    """Returns what `dense` does. Each row picks its group at random, and `rows` is the mean number
    of rows in a group."""
    counts = np.random.default_rng(0).multinomial(rows * groups, [1 / groups] * groups).tolist()
    a, a_scale = random_fp8(sum(counts), k)
    w, w_scale = random_fp8(groups, n, k, rows_in_block=BLOCK)
    copies = TensorCopies(w)
    d = torch.empty(len(a), n, dtype=BF16)
    offsets = torch.tensor([0, *np.cumsum(counts)], dtype=torch.int32)
    column_major_scale = deep_gemm.get_mn_major_tma_aligned_tensor(a_scale)

    def ours():
        (w_copy,) = copies.next()
        op(a, w_copy, d, offsets=offsets, a_scale=column_major_scale, w_scale=w_scale)
        return lambda: d

    def theirs(function, padded, *layout_arguments):
        (w_copy,) = copies.next()
        function((padded.a, padded.a_scale), (w_copy, w_scale), padded.d, *layout_arguments)
        return lambda: padded.d.view(-1, n)[padded.used_rows]

    # The contiguous layout pads each group to a multiple of BLOCK rows, and lists each row's group.
    lengths = [count + -count % BLOCK for count in counts]
    contiguous = pad_groups(a, a_scale, n, counts, lengths, row_shape=[sum(lengths)])
    group_of_row = torch.full((sum(lengths),), -1, dtype=torch.int32)
    group_of_row[contiguous.used_rows] = torch.repeat_interleave(offsets.diff()).int()
    run_contiguous = partial(
        theirs, deep_gemm.m_grouped_fp8_gemm_nt_contiguous, contiguous, group_of_row
    )

    # The masked layout pads each group to the longest, and lists each group's number of rows.
    longest = max(lengths)
    masked = pad_groups(a, a_scale, n, counts, [longest] * groups, row_shape=[groups, longest])
    run_masked = partial(
        theirs, deep_gemm.m_grouped_fp8_gemm_nt_masked, masked, offsets.diff(), rows
    )

    calls = {"ours": ours}
    calls |= with_and_without_overlap("contiguous", run_contiguous)
    calls |= with_and_without_overlap("masked", run_masked)
    factors_by_group = zip(a.split(counts), a_scale.split(counts), w, w_scale, strict=True)
    return calls, torch.cat([exact_product(*factors) for factors in factors_by_group])


def check_and_time(make_calls, op, sizes):
    """Returns the times by contestant, for `apart` false and true."""
    with torch.device("cuda"):
        calls, expected = make_calls(op, *sizes)
    for name, call in calls.items():
        read = call()
        error = (read() - expected).norm() / expected.norm()
        assert error < 4e-3, f"{name} is wrong by {error}"
        read().fill_(torch.nan)
    estimate_us = np.prod(sizes) / MULTIPLY_ADDS_PER_US
    _, *weight_sizes = sizes
    launches = launches_in_a_graph(estimate_us, weight_bytes=np.prod(weight_sizes))
    return {apart: time_calls(calls, launches, apart) for apart in (False, True)}


def main(folder):
    library = aotgemm.load(folder)
    problems = []
    for m, (n, k) in product((512, 4096), DENSE):
        problems.append((dense, library.linear_block, [m, n, k]))
    for rows, (groups, n, k) in product((128, 512), GROUPED):
        problems.append((grouped, library.experts_block, [rows, groups, n, k]))

    ratios = defaultdict(list)
    for make_calls, op, sizes in problems:
        for apart, times in check_and_time(make_calls, op, sizes).items():
            our_us = times.pop("ours")
            peer_us = min(times.values())
            key = f"{make_calls.__name__}, {sizes[0]} rows, {spacing_name(apart)}"
            ratios[key].append((peer_us / our_us, sizes))
            case = {"work": make_calls.__name__, "rows": sizes[0], "sizes": sizes, "apart": apart}
            record(**case, us=our_us, ratio=peer_us / our_us)
            print(f"{key} {sizes}: {our_us:.1f} us; DeepGEMM {peer_us:.1f}", flush=True)
    summarise(ratios)


if __name__ == "__main__":
    with on_our_stream():
        main(*sys.argv[1:])
