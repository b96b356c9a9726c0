"""4-bit weights against Marlin, Machete and Humming, on Llama-3-8B's four shapes.

    aotgemm build specs/w4.yaml && aotgemm build benchmarks/narrow.yaml
    python benchmarks/quantized_peers.py build/w4 build/narrow VLLM_OPS [M ...]

VLLM_OPS is vllm/_C_stable_libtorch.abi3.so of the vllm 0.26.0 wheel, which has Marlin and Machete.
Humming is the package humming-kernels. Every contestant's result is checked before it is timed.
"""

import json
import sys
from collections import defaultdict
from functools import partial

import torch
from on_torch import BF16, LLAMA_SHAPES, Rotation, Weights, on_our_stream, time_calls
from ratios import summarise

import aotgemm

ALL_M = (1, 16, 32, 64, 128, 256, 1024, 4096)
BANDS = {"1 to 64": range(1, 65), "128, 256": range(65, 257), "1024 up": range(257, 2**31)}
VLLM_TYPES = {"int4": 1125899907892224, "mxfp4": 562949953487106}


def ours(library, w):
    op, copies = getattr(library, f"linear_{w.kind}"), Rotation(w.packed(library))
    op = partial(op, static_weights=True, workspace=torch.empty(32 << 20, dtype=torch.uint8))
    return lambda a, d: {"ours": lambda: op(a, *copies.next(), d)}


def marlin(w):
    ops, no_order = torch.ops._C, torch.empty(0, dtype=torch.int32)
    codes = ops.gptq_marlin_repack(w.codes.T.contiguous(), no_order, w.k, w.n, 4, False)
    scales = w.scales.T.reshape(-1, 8, 8).transpose(1, 2).reshape(-1, 4)
    if w.kind == "mxfp4":
        scales = scales[:, [0, 2, 1, 3]].contiguous().view(torch.float8_e8m0fnu)
    copies, locks = Rotation(codes, scales.view(-1, w.n)), torch.zeros(w.n, dtype=torch.int32)

    def run(a, d):
        codes, scales = copies.next()
        problem = (VLLM_TYPES[w.kind], len(a), w.n, w.k, True, False, True, False)
        ops.marlin_gemm(a, d, codes, None, scales, *[None] * 5, locks, *problem)

    return lambda a, d: {"marlin": partial(run, a, d)}


def machete(w):
    """With its own choice of schedule, and with each that suits M."""
    ops, kind = torch.ops._C, VLLM_TYPES["int4"]
    copies = Rotation(ops.machete_prepack_B(w.codes.T, BF16, kind, BF16), w.scales.T.contiguous())
    schedules = ops.machete_supported_schedules(BF16, kind, BF16, None, None, None, None)

    def run(a, schedule):
        codes, scales = copies.next()
        return ops.machete_mm(a, codes, kind, None, scales, None, 128, None, None, schedule)

    def suits(m, schedule):
        return min(m, 256) / 4 <= int(schedule.split("_")[0].split("x")[1]) <= max(2 * m, 16)

    return lambda a, d: {
        f"machete {name}": partial(run, a, name)
        for name in (None, *filter(partial(suits, len(a)), schedules))
    }


def humming(w, all_m):
    """With its heuristic's kernel, with and without dependent launch."""
    from humming.forward import humming_forward
    from humming.kernel.humming import HummingKernel
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    config, tensors = {"quant_method": "mxfp4"}, {"weight_scale": w.scales}
    tensors["weight"] = w.codes.view(torch.uint8)
    if w.kind == "int4":
        config = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
        zeros = torch.full((w.k // 128, w.n // 8), 0x77777777, dtype=torch.int32)
        tensors = {
            "qweight": w.codes.T.contiguous(),
            "scales": w.scales.T.contiguous(),
            "qzeros": zeros,
        }
    with torch.device("cpu"):
        layer = HummingLayer(
            shape_n=w.n, shape_k=w.k, weight_config=config, torch_dtype=BF16
        ).cuda()
        layer.load_from_tensors(tensors)
        layer.transform()
        table = get_heuristics_config(layer.humming_config)
        tunings = {
            (m, pdl): next(dict(own) for low, high, own in table if low < m <= high)
            | {"use_pdl": pdl}
            for m in all_m
            for pdl in (False, True)
        }
        spans = [[i, i + 1, tuning] for i, tuning in enumerate(tunings.values())]
        HummingKernel.prepare_kernels(layer.humming_config.to_str(), None, spans)
    names = [
        x
        for x in ("weight", "weight_scale", "zero_point", "weight_scale_2")
        if getattr(layer, x, None) is not None
    ]
    copies = Rotation(*(getattr(layer, name).data for name in names))

    def run(a, d, tuning):
        own = dict(zip(names, copies.next(), strict=True))
        humming_forward(
            layer.humming_config, a, outputs=d, locks=layer.locks, tuning_config=tuning, **own
        )

    return lambda a, d: {
        f"humming pdl={pdl}": partial(run, a, d, json.dumps(tunings[len(a), pdl]))
        for pdl in (False, True)
    }


def contest(makers, w, m):
    a, d = torch.randn(m, w.k, dtype=BF16), torch.empty(m, w.n, dtype=BF16)
    calls = {name: call for make in makers for name, call in make(a, d).items()}
    expected = (a @ w.values.T).float()
    for name, call in calls.items():
        d.fill_(torch.nan)
        result = call()
        error = ((d if result is None else result) - expected).norm() / expected.norm()
        assert error < 8e-3, f"{name} is wrong by {error}"
    estimate_us = max(8, w.n * w.k / 5e6, m * w.n * w.k / 3.5e8)
    return {
        apart: time_calls(calls, estimate_us, apart)
        for apart in (False, True)[: 2 if m <= 256 else 1]
    }


def main(int4_build, mxfp4_build, vllm_ops, *all_m):
    torch.ops.load_library(vllm_ops)
    all_m, ratios = tuple(map(int, all_m)) or ALL_M, defaultdict(list)
    for kind, build in (("int4", int4_build), ("mxfp4", mxfp4_build)):
        for n, k in LLAMA_SHAPES:
            with torch.device("cuda"):
                w = Weights(kind, n, k)
                makers = [ours(aotgemm.load(build), w), marlin(w), humming(w, all_m)]
                makers += [machete(w)] if kind == "int4" else []
            for m in all_m:
                with torch.device("cuda"):
                    results = contest(makers, w, m)
                for apart, times in results.items():
                    own, spacing = times.pop("ours"), "apart" if apart else "back to back"
                    peer = min(times, key=times.get)
                    band = next(name for name, span in BANDS.items() if m in span)
                    ratios[f"{kind}, {band}, {spacing}"].append((times[peer] / own, f"{m}x{n}x{k}"))
                    print(
                        f"{kind} {m}x{n}x{k} {spacing}: {own:.1f} us; {peer} {times[peer]:.1f}",
                        flush=True,
                    )
    summarise(ratios)


if __name__ == "__main__":
    with on_our_stream():
        main(*sys.argv[1:])
