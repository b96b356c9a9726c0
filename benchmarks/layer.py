"""A whole Llama-3-8B layer, attention included: on cuBLASLt in bf16, and on our libraries.

    python benchmarks/layer.py bf16 build/llm build/layer
    python benchmarks/layer.py int4 build/w4 -m 1 -m 16

Both sides use the same fused Triton kernels for what is no GEMM, as a good runtime would. Up to 128
tokens are a decode batch, each with 1024 tokens in its cache. More are one prompt. Each way to run
the layer is timed if a library has its ops.
"""

from functools import partial

import click
import torch
import triton
import triton.language as tl
from on_torch import BF16, LLAMA_SHAPES, Weights, on_our_stream, time_calls

import aotgemm
from aotgemm.ir.compose import compose
from aotgemm.ir.operand import Shape
from aotgemm.measure.cublaslt import cublaslt

HIDDEN, INNER, QKV, LAYERS, PAST = 4096, 14336, 6144, 6, 1024
TOKENS = (1, 16, 64, 128, 512, 2048, 8192)
WAYS = {"plain": "linear", "swiglu": "swiglu", "swiglu and norm": "norm_swiglu", "all fused": "qkv"}


@triton.jit
def add_norm(x, hidden, weight, y, H: tl.constexpr):
    at = tl.program_id(0) * H + tl.arange(0, H)
    total = tl.load(x + at).to(tl.float32) + tl.load(hidden + at)
    tl.store(hidden + at, total)
    scale = tl.rsqrt(tl.sum(total * total) / H + 1e-5)
    tl.store(y + at, total * scale * tl.load(weight + tl.arange(0, H)))


@triton.jit
def swiglu(y, d, n, BLOCK: tl.constexpr):
    row, col = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(y + row * 2 * n + col).to(tl.float32)
    tl.store(d + row * n + col, gate * tl.sigmoid(gate) * tl.load(y + row * 2 * n + n + col))


@triton.jit
def rope_and_cache(qkv, angles, keys, values, token_stride):
    """A CTA has eight heads: q's in the first four, then k's, then v's."""
    row, part = tl.program_id(0), tl.program_id(1)
    heads, half = part * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    at = qkv + row * 6144 + heads * 128 + half
    low, high = tl.load(at).to(tl.float32), tl.load(at + 64).to(tl.float32)
    slot = row * token_stride + heads % 8 * 128 + half
    if part < 5:
        cos, sin = tl.load(angles + row * 128 + half), tl.load(angles + row * 128 + 64 + half)
        low, high = low * cos - high * sin, high * cos + low * sin
    to = at if part < 4 else (keys + slot if part == 4 else values + slot)
    tl.store(to, low)
    tl.store(to + 64, high)


def weights_of_a_layer(library, dtype):
    """For cuBLASLt, and for us: qkv, the output, gate and up, and down."""
    if dtype == "bf16":
        return ([torch.randn(n, k, dtype=BF16) * k**-0.5 for n, k in LLAMA_SHAPES],) * 2
    made = [Weights(dtype, n, k) for n, k in LLAMA_SHAPES]
    return [each.values for each in made], [each.packed(library) for each in made]


class Stack:
    def __init__(self, ops, weights, m):
        self.m, self.decodes, self.weights = m, m <= 128, weights
        self.op = lambda name: partial(ops[name], static_weights=True)
        self.start, self.angles = torch.randn(m, HIDDEN, dtype=BF16), torch.rand(m, 128)
        self.hidden, self.x, self.y = torch.zeros(3, m, HIDDEN, dtype=BF16)
        self.qkv, self.wide, self.mid = (
            torch.zeros(m, n, dtype=BF16) for n in (QKV, 2 * INNER, INNER)
        )
        self.gamma, self.sums = torch.ones(HIDDEN, dtype=BF16), torch.zeros(m)
        self.workspace = torch.zeros(1 << 24, dtype=torch.uint8)
        sequences = (m, PAST) if self.decodes else (1, m)
        self.caches = torch.randn(LAYERS, 2, *sequences, 8, 128, dtype=BF16)
        self.ways = [way for way, op in WAYS.items() if op in ops]
        self.parts, self.positions = torch.zeros(m, HIDDEN // 64), torch.arange(m)
        self.first_parts = self.start.float().square().view(m, -1, 64).sum(2)
        self.slots = self.positions * (PAST if self.decodes else 1)
        plain = compose([], "bf16", "bf16", "bf16")
        self.matmuls = {s: cublaslt().suggest(Shape(m, *s), plain, 0)[0] for s in LLAMA_SHAPES}

    def theirs(self, a, w, d):
        self.matmuls[tuple(w.shape)](a.data_ptr(), w.data_ptr(), d.data_ptr())

    def norm(self):
        add_norm[self.m,](self.y, self.hidden, self.gamma, self.x, HIDDEN, num_warps=8)

    def attend(self, keys, values, with_rope=True):
        if with_rope:
            stride = 1024 * (PAST if self.decodes else 1)
            rope_and_cache[self.m, 6](self.qkv, self.angles, keys, values, stride)
        q = self.qkv[:, :HIDDEN].unflatten(1, (32, 128))
        q = q[:, :, None] if self.decodes else q.transpose(0, 1)[None]
        result = torch.nn.functional.scaled_dot_product_attention(
            q,
            keys.transpose(1, 2),
            values.transpose(1, 2),
            is_causal=not self.decodes,
            enable_gqa=True,
        )
        return result.transpose(1, 2).reshape(self.m, HIDDEN)

    def run(self, way):
        self.hidden.copy_(self.start)
        self.y.zero_()
        if way == "all fused":
            self.run_fused()
            return
        ours = way != "cuBLASLt"
        gemm = self.op("linear") if ours else self.theirs
        for weights, cache in zip(self.weights, self.caches, strict=True):
            w_qkv, w_out, w_in, w_down = weights[ours]
            self.norm()
            gemm(self.x, w_qkv, self.qkv)
            self.to_mid(way, gemm, self.attend(*cache), w_out, w_in)
            gemm(self.mid, w_down, self.y)

    def run_fused(self):
        """The first layer's A and sums are what a layer before it would have left."""
        x, normed = self.start, {"parts": self.first_parts, "eps": 1e-5}
        adds = {"residual": self.hidden, "aux": self.hidden, "col_scale": self.gamma}
        adds["part_sumsq"] = self.parts
        cos, sin = self.angles.chunk(2, 1)
        heads = {"q_heads": 32, "kv_heads": 8, "cos": cos, "sin": sin}
        heads |= {"positions": self.positions, "slot_mapping": self.slots}
        for (_, (w_qkv, w_out, w_in, w_down)), cache in zip(self.weights, self.caches, strict=True):
            (gate, up), (keys, values) = w_in.chunk(2), cache.flatten(1, 2)
            self.op("qkv")(x, w_qkv, self.qkv, k_cache=keys, v_cache=values, **heads, **normed)
            x, normed["parts"] = self.x, self.parts
            self.op("out")(self.attend(*cache, with_rope=False), w_out, x, **adds)
            self.op("gate_up")(x, gate, self.mid, up=up, **normed)
            self.op("out")(self.mid, w_down, x, **adds)

    def result(self, way):
        self.run(way)
        return self.hidden.float() + self.y

    def to_mid(self, way, gemm, attended, w_out, w_in):
        gate, up = w_in.chunk(2)
        if way == "swiglu and norm":
            fields = {"residual": self.hidden, "aux": self.hidden, "col_scale": self.gamma}
            fields |= {"row_sumsq": self.sums, "workspace": self.workspace}
            self.op("residual_norm")(attended, w_out, self.x, **fields)
            self.op("norm_swiglu")(self.x, gate, self.mid, up=up, sumsq=self.sums, eps=1e-5)
            return
        gemm(attended, w_out, self.y)
        self.norm()
        if way == "swiglu":
            self.op("swiglu")(self.x, gate, self.mid, up=up)
        else:
            gemm(self.x, w_in, self.wide)
            swiglu[INNER // 1024, self.m](self.wide, self.mid, INNER, 1024)


def measure(stack):
    ways = ("cuBLASLt", *stack.ways)
    expected, *results = map(stack.result, ways)
    for way, result in zip(ways[1:], results, strict=True):
        assert (result - expected).norm() < 0.05 * expected.norm(), way
    calls = {way: partial(stack.run, way) for way in ways}
    calls["attention"] = lambda: [stack.attend(*cache) for cache in stack.caches]
    times = {k: us / LAYERS for k, us in time_calls(calls, 0, rounds=11, launches=2).items()}
    ratios = "; ".join(f"{way} {times['cuBLASLt'] / times[way]:.3f}" for way in ways[1:])
    print(
        f"{stack.m} tokens: cuBLASLt {times['cuBLASLt']:.1f} us, "
        f"of which RoPE and attention {times['attention']:.1f}; {ratios}",
        flush=True,
    )


@click.command()
@click.argument("dtype")
@click.argument("builds", nargs=-1, required=True)
@click.option("--tokens", "-m", type=int, multiple=True, default=TOKENS)
def main(dtype, builds, tokens):
    libraries = [aotgemm.load(build) for build in builds]
    ops = {
        name.removeprefix(f"{library.name}_").removesuffix(f"_{dtype}"): function
        for library in libraries
        for name, function in library.functions.items()
    }
    with on_our_stream(), torch.device("cuda"):
        weights = [weights_of_a_layer(libraries[0], dtype) for _ in range(LAYERS)]
        for m in tokens:
            measure(Stack(ops, weights, m))


if __name__ == "__main__":
    main()
