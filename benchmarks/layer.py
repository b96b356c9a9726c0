"""Times a whole Llama-3-8B layer, attention included, on cuBLASLt in bf16 and on our libraries.

    python benchmarks/layer.py bf16 build/llm build/layer
    python benchmarks/layer.py int4 build/w4 -m 1 -m 16
    python benchmarks/layer.py int4 build/layer_int4 --with-workspace

Both sides use the same fused Triton kernels for everything but the GEMMs, as a good runtime would.
Up to 128 tokens count as a decode batch, in which each has 1024 tokens in its cache. More than that
count as one prompt. Each way to run the layer is timed if one of the libraries has its ops.
"""

from functools import partial
from typing import NamedTuple

import click
import torch
import triton
import triton.language as tl
from recording import record
from torch_harness import BF16, LLAMA_SHAPES, FourBitWeights, on_our_stream, time_calls

import aotgemm
from aotgemm.ir.compose import compose
from aotgemm.ir.operand import Shape
from aotgemm.measure.cublaslt import cublaslt

HIDDEN = 4096
INNER = 14336
QKV = 6144  # 32 heads of q, 8 of k and 8 of v, with 128 columns each
LAYERS = 6
CACHED_TOKENS = 1024  # in each sequence of a decode batch
# Rounding alone gives a token's hidden state a relative error of about 1%. This leaves a margin.
ERROR_LIMIT = 0.05
TOKENS = (1, 16, 64, 128, 512, 2048, 8192)
# Our ways to run the layer, each with an op that shows that the libraries support it.
WAYS = {"plain": "linear", "swiglu": "swiglu", "swiglu and norm": "norm_swiglu", "all fused": "qkv"}


@triton.jit
def add_norm(x, hidden, weight, y, H: tl.constexpr):
    """Adds a row of x to the hidden state, and writes the sum's RMSNorm to y."""
    offsets = tl.program_id(0) * H + tl.arange(0, H)
    total = tl.load(x + offsets).to(tl.float32) + tl.load(hidden + offsets)
    tl.store(hidden + offsets, total)
    scale = tl.rsqrt(tl.sum(total * total) / H + 1e-5)
    tl.store(y + offsets, total * scale * tl.load(weight + tl.arange(0, H)))


@triton.jit
def swiglu(y, d, n, BLOCK: tl.constexpr):
    """A row of y has the gate's n columns, and then the up projection's."""
    row = tl.program_id(1).to(tl.int64)
    col = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(y + row * 2 * n + col).to(tl.float32)
    tl.store(d + row * n + col, gate * tl.sigmoid(gate) * tl.load(y + row * 2 * n + n + col))


@triton.jit
def rope_and_cache(qkv, angles, keys, values, token_stride):
    """Six CTAs share a token, with eight heads each. The first four rotate q in place. The fifth
    rotates k into the cache, and the sixth copies v there."""
    row = tl.program_id(0)
    cta = tl.program_id(1)
    heads = cta * 8 + tl.arange(0, 8)[:, None]
    pairs = tl.arange(0, 64)[None, :]
    source = qkv + row * 6144 + heads * 128 + pairs
    low = tl.load(source).to(tl.float32)
    high = tl.load(source + 64).to(tl.float32)
    slot = row * token_stride + heads % 8 * 128 + pairs
    if cta < 5:
        cos = tl.load(angles + row * 128 + pairs)
        sin = tl.load(angles + row * 128 + 64 + pairs)
        low, high = low * cos - high * sin, high * cos + low * sin
    target = source if cta < 4 else (keys + slot if cta == 4 else values + slot)
    tl.store(target, low)
    tl.store(target + 64, high)


class LayerWeights(NamedTuple):
    """A layer's matrices for each side, in the order of LLAMA_SHAPES."""

    theirs: list[torch.Tensor]
    ours: list[torch.Tensor]


def weights_of_a_layer(library, dtype):
    if dtype == "bf16":
        matrices = [torch.randn(n, k, dtype=BF16) * k**-0.5 for n, k in LLAMA_SHAPES]
        return LayerWeights(theirs=matrices, ours=matrices)
    # Weights with a nonzero mean would make the hidden state grow a thousandfold over the layers.
    # Attention would then magnify rounding errors until the two sides' results were far apart.
    quantized = [FourBitWeights(dtype, n, k, centred=True) for n, k in LLAMA_SHAPES]
    return LayerWeights(
        theirs=[matrix.values for matrix in quantized],
        ours=[matrix.packed(library) for matrix in quantized],
    )


class LayerStack:
    """Several layers with their activations and caches, for `m` tokens.

    hidden   the residual stream, which each run resets to `start`
    x        the input of the GEMM that follows a norm
    y        a GEMM's result that the next norm has yet to add to `hidden`
    gate_up  the gate's and the up projection's results, where no op fuses SwiGLU
    inner    SwiGLU's result
    """

    def __init__(self, ops, weights, m, with_workspace):
        self.ops = ops
        self.weights = weights
        self.m = m
        self.decodes = m <= 128
        self.ways = [way for way, op in WAYS.items() if op in ops]

        self.start = torch.randn(m, HIDDEN, dtype=BF16)
        self.angles = torch.rand(m, 128)  # a token's 64 cosines, and then its sines
        self.hidden, self.x, self.y = torch.zeros(3, m, HIDDEN, dtype=BF16)
        self.qkv = torch.zeros(m, QKV, dtype=BF16)
        self.gate_up = torch.zeros(m, 2 * INNER, dtype=BF16)
        self.inner = torch.zeros(m, INNER, dtype=BF16)
        self.norm_weight = torch.ones(HIDDEN, dtype=BF16)
        self.row_sumsq = torch.zeros(m)
        self.workspace = torch.zeros(1 << 24, dtype=torch.uint8)
        self.options = {"static_weights": True}
        if with_workspace:
            self.options["workspace"] = torch.empty(32 << 20, dtype=torch.uint8)
        sequences, length = (m, CACHED_TOKENS) if self.decodes else (1, m)
        self.caches = torch.randn(LAYERS, 2, sequences, length, 8, 128, dtype=BF16)
        self.part_sumsq = torch.zeros(m, HIDDEN // 64)
        self.positions = torch.arange(m)
        self.start_part_sumsq = self.start.float().square().view(m, -1, 64).sum(2)
        self.slots = self.positions * (CACHED_TOKENS if self.decodes else 1)

        plain = compose([], "bf16", "bf16", "bf16")
        self.cublaslt_matmuls = {
            (n, k): cublaslt().suggest(Shape(m, n, k), plain, 0)[0] for n, k in LLAMA_SHAPES
        }

    def op(self, name):
        return partial(self.ops[name], **self.options)

    def cublaslt_gemm(self, a, w, d):
        self.cublaslt_matmuls[tuple(w.shape)](a.data_ptr(), w.data_ptr(), d.data_ptr())

    def norm(self):
        add_norm[self.m,](self.y, self.hidden, self.norm_weight, self.x, HIDDEN, num_warps=8)

    def attend(self, keys, values, with_rope=True):
        if with_rope:
            token_stride = 8 * 128 * (CACHED_TOKENS if self.decodes else 1)
            rope_and_cache[self.m, 6](self.qkv, self.angles, keys, values, token_stride)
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
        """`way` is "cuBLASLt", or a key of WAYS."""
        self.hidden.copy_(self.start)
        self.y.zero_()
        if way == "all fused":
            self.run_all_fused()
            return
        is_ours = way != "cuBLASLt"
        gemm = self.op("linear") if is_ours else self.cublaslt_gemm
        for weights, cache in zip(self.weights, self.caches, strict=True):
            w_qkv, w_out, w_gate_up, w_down = weights.ours if is_ours else weights.theirs
            self.norm()
            gemm(self.x, w_qkv, self.qkv)
            self.compute_inner(way, gemm, self.attend(*cache), w_out, w_gate_up)
            gemm(self.inner, w_down, self.y)

    def compute_inner(self, way, gemm, attended, w_out, w_gate_up):
        """Runs the attention's output projection, the norm after it, and SwiGLU."""
        gate, up = w_gate_up.chunk(2)
        if way == "swiglu and norm":
            self.op("residual_norm")(
                attended,
                w_out,
                self.x,
                residual=self.hidden,
                aux=self.hidden,
                col_scale=self.norm_weight,
                row_sumsq=self.row_sumsq,
                workspace=self.workspace,
            )
            self.op("norm_swiglu")(self.x, gate, self.inner, up=up, sumsq=self.row_sumsq, eps=1e-5)
            return
        gemm(attended, w_out, self.y)
        self.norm()
        if way == "swiglu":
            self.op("swiglu")(self.x, gate, self.inner, up=up)
        else:
            gemm(self.x, w_gate_up, self.gate_up)
            swiglu[INNER // 1024, self.m](self.gate_up, self.inner, INNER, 1024)

    def run_all_fused(self):
        residual_fields = {
            "residual": self.hidden,
            "aux": self.hidden,
            "col_scale": self.norm_weight,
            "part_sumsq": self.part_sumsq,
        }
        cos, sin = self.angles.chunk(2, 1)
        # The first layer gets the A and the sums of squares that a layer before it would have left.
        x = self.start
        parts = self.start_part_sumsq
        for weights, cache in zip(self.weights, self.caches, strict=True):
            w_qkv, w_out, w_gate_up, w_down = weights.ours
            gate, up = w_gate_up.chunk(2)
            keys, values = cache.flatten(1, 2)
            self.op("qkv")(
                x,
                w_qkv,
                self.qkv,
                parts=parts,
                eps=1e-5,
                q_heads=32,
                kv_heads=8,
                cos=cos,
                sin=sin,
                positions=self.positions,
                k_cache=keys,
                v_cache=values,
                slot_mapping=self.slots,
            )
            x = self.x
            parts = self.part_sumsq
            self.op("out")(self.attend(*cache, with_rope=False), w_out, x, **residual_fields)
            self.op("gate_up")(x, gate, self.inner, up=up, parts=parts, eps=1e-5)
            self.op("out")(self.inner, w_down, x, **residual_fields)

    def result(self, way):
        self.run(way)
        return self.hidden.float() + self.y


def largest_error(result, expected):
    """Returns the relative error of the worst token, which a mean over all tokens could hide."""
    return ((result - expected).norm(dim=1) / expected.norm(dim=1)).max().item()


def measure(stack):
    expected = stack.result("cuBLASLt")
    errors = {}
    for way in stack.ways:
        errors[way] = largest_error(stack.result(way), expected)
        assert errors[way] < ERROR_LIMIT, f"{way} has an error of {errors[way]:.3f}"
    calls = {way: partial(stack.run, way) for way in ("cuBLASLt", *stack.ways)}
    calls["attention"] = lambda: [stack.attend(*cache) for cache in stack.caches]
    times = {name: us / LAYERS for name, us in time_calls(calls, rounds=11, launches=2).items()}
    ratios = "; ".join(f"{way} {times['cuBLASLt'] / times[way]:.3f}" for way in stack.ways)
    print(
        f"{stack.m} tokens: cuBLASLt {times['cuBLASLt']:.1f} us, "
        f"of which RoPE and attention {times['attention']:.1f}; {ratios}",
        flush=True,
    )
    for way in stack.ways:
        peer_us = times["cuBLASLt"]
        ratio = peer_us / times[way]
        record(tokens=stack.m, way=way, peer_us=peer_us, ratio=ratio, error=errors[way])


@click.command()
@click.argument("dtype")
@click.argument("builds", nargs=-1, required=True)
@click.option("--tokens", "-m", type=int, multiple=True, default=TOKENS)
@click.option("--with-workspace", is_flag=True, help="Give each of our ops 32 MiB.")
def main(dtype, builds, tokens, with_workspace):
    libraries = [aotgemm.load(build) for build in builds]
    ops = {
        name.removeprefix(f"{library.name}_").removesuffix(f"_{dtype}"): function
        for library in libraries
        for name, function in library.functions.items()
    }
    with on_our_stream(), torch.device("cuda"):
        torch.manual_seed(0)
        weights = [weights_of_a_layer(libraries[0], dtype) for _ in range(LAYERS)]
        for m in tokens:
            measure(LayerStack(ops, weights, m, with_workspace))


if __name__ == "__main__":
    main()
