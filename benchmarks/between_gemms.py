"""Measures how much the work between the GEMMs adds to their time.

That work is the quantizing in a block-FP8 Llama-3-8B layer, and the routing, gather and combine
around Qwen3-30B-A3B's experts.

    aotgemm build specs/layer.yaml && aotgemm build benchmarks/unfused.yaml
    python benchmarks/between_gemms.py build/layer build/unfused
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import NamedTuple

import torch
from recording import record
from torch_harness import BF16, LLAMA_SHAPES, on_our_stream, time_calls

import aotgemm

FP8 = torch.float8_e4m3fn
LLAMA_LAYERS = 4

# The sizes of Qwen3-30B-A3B's experts.
EXPERTS = 128
TOP_K = 8
HIDDEN = 2048
INNER = 768


class Quantized(NamedTuple):
    """A matrix in FP8, with its block scales."""

    codes: torch.Tensor
    scales: torch.Tensor


class Routing(NamedTuple):
    """A call of the helper `route` on one set of logits, and what it wrote."""

    route: Callable
    weights: torch.Tensor
    offsets: torch.Tensor
    a_index: torch.Tensor
    places: torch.Tensor
    gathered: torch.Tensor  # the rows of the input that `a_index` picks


def fp8_activations(library, rows, cols):
    """Their scales are column-major."""
    codes = torch.empty(rows, cols, dtype=FP8)
    scales = torch.empty(cols // 128, rows).T
    library.quantize_fp8(torch.randn(rows, cols, dtype=BF16), codes, scales)
    return Quantized(codes, scales)


def fp8_weights(n, k):
    codes = (torch.randn(n, k) * 32).to(FP8)
    return Quantized(codes, torch.full((n // 128, k // 128), k**-0.5 / 32))


def fp8_gemm(op, a, w, d, **fields):
    """`d` is `Quantized` if the op quantizes its result, and otherwise a tensor."""
    if isinstance(d, Quantized):
        fields["d_scale"] = d.scales
        d = d.codes
    op(a.codes, w.codes, d, a_scale=a.scales, w_scale=w.scales, **fields, static_weights=True)


def time_quantizing(fused, unfused, layers, m):
    """Without the quantizing, each GEMM reads FP8 that is already there, and writes bf16."""
    x = fp8_activations(fused, m, 4096)
    attended = fp8_activations(fused, m, 4096)
    inner = fp8_activations(fused, m, 14336)
    hidden = torch.randn(m, 4096, dtype=BF16)
    inner_bf16 = torch.randn(m, 14336, dtype=BF16)
    qkv = torch.randn(m, 6144, dtype=BF16)
    x_bf16 = torch.randn(m, 4096, dtype=BF16)
    next_hidden = torch.empty_like(hidden)
    part_sumsq = torch.full((m, 64), 64.0)
    positions = torch.arange(m)
    cos, sin = torch.rand(2, m, 64)
    keys, values = torch.empty(2, m, 8, 128, dtype=BF16)
    norm_fields = {"parts": part_sumsq, "eps": 1e-5}
    rope_and_cache_fields = {
        "q_heads": 32,
        "kv_heads": 8,
        "cos": cos,
        "sin": sin,
        "positions": positions,
        "k_cache": keys,
        "v_cache": values,
        "slot_mapping": positions,
    }
    residual_fields = {
        "residual": hidden,
        "aux": next_hidden,
        "part_sumsq": part_sumsq,
        "col_scale": torch.ones_like(hidden[0]),
    }

    def run(quantizes):
        library = fused if quantizes else unfused
        x_output = x if quantizes else x_bf16
        inner_output = inner if quantizes else inner_bf16
        for w_qkv, w_out, w_gate_up, w_down in layers:
            gate_codes, up_codes = w_gate_up.codes.chunk(2)
            gate_scales, up_scales = w_gate_up.scales.chunk(2)
            gate = Quantized(gate_codes, gate_scales)
            up_fields = {"up": up_codes, "up_w_scale": up_scales}
            fp8_gemm(fused.qkv_fp8, x, w_qkv, qkv, **norm_fields, **rope_and_cache_fields)
            if quantizes:  # `hidden` takes the place of the attention's output
                fused.quantize_fp8(hidden, attended.codes, attended.scales)
            fp8_gemm(library.out_fp8, attended, w_out, x_output, **residual_fields)
            fp8_gemm(library.gate_up_fp8, x, gate, inner_output, **up_fields, **norm_fields)
            fp8_gemm(library.out_fp8, inner, w_down, x_output, **residual_fields)

    calls = {"GEMMs": partial(run, quantizes=False), "all": partial(run, quantizes=True)}
    report("block FP8", m, time_calls(calls, rounds=15, launches=2), LLAMA_LAYERS)


def make_routing(library, x, logits):
    rows = len(x) * TOP_K
    experts, a_index, places = torch.empty(3, rows, dtype=torch.int32)
    weights = torch.empty(rows)
    offsets = torch.empty(EXPERTS + 1, dtype=torch.int32)
    # After the logits come no bias, a scale of 1, and 0 for the first expert.
    inputs = (logits, None, 1, 0)
    outputs = (experts, weights, offsets, a_index, None, places)
    route = partial(library.route, *inputs, *outputs)
    route()
    return Routing(route, weights, offsets, a_index, places, gathered=x[a_index])


def time_routing(fused, unfused, gate, up, down, tokens):
    """The calls take 16 sets of logits in turn, so that a few tokens' experts are not in L2."""
    x, out = torch.randn(2, tokens, HIDDEN, dtype=BF16)
    inner = torch.empty(tokens * TOP_K, INNER, dtype=BF16)
    y = torch.empty(tokens * TOP_K, HIDDEN, dtype=BF16)
    all_logits = torch.randn(16, tokens, EXPERTS, dtype=BF16)
    routings = cycle([make_routing(fused, x, logits) for logits in all_logits])

    def run_gemms():
        routing = next(routings)
        unfused.experts_in_bf16(routing.gathered, gate, inner, up=up, offsets=routing.offsets)
        fused.experts_out_bf16(inner, down, y, offsets=routing.offsets)

    def run_all():
        routing = next(routings)
        routing.route()
        fused.experts_in_bf16(
            x, gate, inner, up=up, offsets=routing.offsets, a_index=routing.a_index
        )
        fused.experts_out_bf16(inner, down, y, offsets=routing.offsets)
        fused.combine(y, routing.places, routing.weights, None, None, None, out)

    calls = {"GEMMs": run_gemms, "all": run_all}
    report("experts", tokens, time_calls(calls, rounds=15, launches=16))


def report(work, tokens, times, layers=1):
    gemms_us = times["GEMMs"] / layers
    all_us = times["all"] / layers
    rest = f"{all_us - gemms_us:.1f} ({all_us / gemms_us - 1:.1%})"
    print(f"{work}, {tokens} tokens: the GEMMs take {gemms_us:.1f} us, and the rest adds {rest}")
    record(work=work, tokens=tokens, gemms_us=gemms_us, all_us=all_us)


def main(fused_folder, unfused_folder):
    fused = aotgemm.load(fused_folder)
    unfused = aotgemm.load(unfused_folder)
    layers = [[fp8_weights(n, k) for n, k in LLAMA_SHAPES] for _ in range(LLAMA_LAYERS)]
    for m in (16, 2048):
        time_quantizing(fused, unfused, layers, m)
    shapes = (INNER, HIDDEN), (INNER, HIDDEN), (HIDDEN, INNER)
    gate, up, down = (torch.randn(EXPERTS, n, k, dtype=BF16) * k**-0.5 for n, k in shapes)
    for tokens in (1, 16, 2048):
        time_routing(fused, unfused, gate, up, down, tokens)


if __name__ == "__main__":
    with on_our_stream(), torch.device("cuda"):
        main(*sys.argv[1:])
