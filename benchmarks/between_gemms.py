"""What lies between the GEMMs adds to their time: quantizing in a block-FP8 Llama-3-8B layer, and
routing, gather and combine in Qwen3-30B-A3B's experts.

    aotgemm build specs/layer.yaml && aotgemm build benchmarks/unfused.yaml
    python benchmarks/between_gemms.py build/layer build/unfused
"""

import sys
from functools import partial
from itertools import cycle

import torch
from on_torch import BF16, LLAMA_SHAPES, on_our_stream, time_calls

import aotgemm

FP8, LAYERS = torch.float8_e4m3fn, 4
EXPERTS, TOP_K, HIDDEN, INNER = 128, 8, 2048, 768


def quantized(library, rows, cols):
    """Activations, with their scales stored by column."""
    a, scales = torch.empty(rows, cols, dtype=FP8), torch.empty(cols // 128, rows).T
    library.quantize_fp8(torch.randn(rows, cols, dtype=BF16), a, scales)
    return a, scales


def fp8_weights(n, k):
    return (torch.randn(n, k) * 32).to(FP8), torch.full((n // 128, k // 128), k**-0.5 / 32)


def fp8_layer(fused, unfused, layers, m):
    """Without the quantizing, each GEMM reads FP8 that is already there, and writes bf16."""
    x, attended, mid = (quantized(fused, m, k) for k in (4096, 4096, 14336))
    hidden, wide, qkv, spare = (torch.randn(m, n, dtype=BF16) for n in (4096, 14336, 6144, 4096))
    state, parts, rows = torch.empty_like(hidden), torch.full((m, 64), 64.0), torch.arange(m)
    (cos, sin), (keys, values) = torch.rand(2, m, 64), torch.empty(2, m, 8, 128, dtype=BF16)
    normed = {"parts": parts, "eps": 1e-5}
    heads = {"q_heads": 32, "kv_heads": 8, "cos": cos, "sin": sin, "positions": rows}
    heads |= {"k_cache": keys, "v_cache": values, "slot_mapping": rows}
    adds = {
        "residual": hidden,
        "aux": state,
        "part_sumsq": parts,
        "col_scale": torch.ones_like(hidden[0]),
    }

    def gemm(op, a, w, d, **fields):
        scales = {"d_scale": d[1]} if isinstance(d, tuple) else {}
        d = d[0] if scales else d
        op(a[0], w[0], d, a_scale=a[1], w_scale=w[1], **scales, **fields, static_weights=True)

    def run(quantizes):
        own = fused if quantizes else unfused
        for w_qkv, w_out, w_in, w_down in layers:
            gate, up = zip(*(each.chunk(2) for each in w_in), strict=True)
            gemm(fused.qkv_fp8, x, w_qkv, qkv, **normed, **heads)
            if quantizes:  # the attention's output
                fused.quantize_fp8(hidden, *attended)
            gemm(own.out_fp8, attended, w_out, x if quantizes else spare, **adds)
            gemm(
                own.gate_up_fp8,
                x,
                gate,
                mid if quantizes else wide,
                up=up[0],
                up_w_scale=up[1],
                **normed,
            )
            gemm(own.out_fp8, mid, w_down, x if quantizes else spare, **adds)

    calls = {quantizes: partial(run, quantizes) for quantizes in (False, True)}
    report(f"block FP8, M = {m}", time_calls(calls, 0, rounds=15, launches=2), LAYERS)


def experts(fused, unfused, gate, up, down, tokens):
    """Calls take turns at 16 sets of logits, so that a few tokens' experts are not in L2."""
    x, out = torch.randn(2, tokens, HIDDEN, dtype=BF16)
    rows, routings = tokens * TOP_K, []
    mid, y = (torch.empty(rows, n, dtype=BF16) for n in (INNER, HIDDEN))
    for logits in torch.randn(16, tokens, EXPERTS, dtype=BF16):
        chosen, a_index, places = torch.empty(3, rows, dtype=torch.int32)
        weights, offsets = torch.empty(rows), torch.empty(EXPERTS + 1, dtype=torch.int32)
        outputs = chosen, weights, offsets, a_index, None, places
        (route := partial(fused.route, logits, None, 1, 0, *outputs))()
        routings.append((route, weights, offsets, a_index, places, x[a_index]))
    turns = cycle(routings)

    def run(everything):
        route, weights, offsets, a_index, places, gathered = next(turns)
        if everything:
            route()
            fused.experts_in_bf16(x, gate, mid, up=up, offsets=offsets, a_index=a_index)
        else:
            unfused.experts_in_bf16(gathered, gate, mid, up=up, offsets=offsets)
        fused.experts_out_bf16(mid, down, y, offsets=offsets)
        if everything:
            fused.combine(y, places, weights, None, None, None, out)

    calls = {everything: partial(run, everything) for everything in (False, True)}
    report(f"experts, {tokens} tokens", time_calls(calls, 0, rounds=15, launches=16))


def report(what, times, count=1):
    bare, whole = times[False] / count, times[True] / count
    rest = f"{whole - bare:.1f} ({whole / bare - 1:.1%})"
    print(f"{what}: the GEMMs take {bare:.1f} us, and the rest adds {rest}")


def main(*builds):
    libraries = [aotgemm.load(build) for build in builds]
    layers = [[fp8_weights(n, k) for n, k in LLAMA_SHAPES] for _ in range(LAYERS)]
    for m in (16, 2048):
        fp8_layer(*libraries, layers, m)
    shapes = (INNER, HIDDEN), (INNER, HIDDEN), (HIDDEN, INNER)
    weights = [torch.randn(EXPERTS, n, k, dtype=BF16) * k**-0.5 for n, k in shapes]
    for tokens in (1, 16, 2048):
        experts(*libraries, *weights, tokens)


if __name__ == "__main__":
    with on_our_stream(), torch.device("cuda"):
        main(*sys.argv[1:])
