"""The three kernels of a token that are no GEMM. Each reads the position on the device, so one CUDA
graph serves every token."""

import triton
import triton.language as tl


@triton.jit
def embed(table, tokens, position, hidden, width):
    cols = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    token = tl.load(tokens + tl.load(position)).to(tl.int64)
    tl.store(hidden + cols, tl.load(table + token * width + cols, cols < width), cols < width)


@triton.jit
def attend(q, keys, values, position, out, q_heads, kv_heads, DIM: tl.constexpr):
    """A CTA has one head. The caches are [tokens, kv_heads, DIM]."""
    head, cols, count = tl.program_id(0), tl.arange(0, DIM), tl.load(position) + 1
    query = tl.load(q + head * DIM + cols).to(tl.float32) * DIM**-0.5
    largest, total, result = float("-inf"), 0.0, tl.zeros((DIM,), tl.float32)
    for first in range(0, count, 64):
        tokens = first + tl.arange(0, 64)[:, None]
        at = (tokens * kv_heads + head // (q_heads // kv_heads)) * DIM + cols
        scores = tl.sum(tl.load(keys + at, tokens < count, 0.0) * query, 1, keep_dims=True)
        scores = tl.where(tokens < count, scores, float("-inf"))
        earlier, largest = largest, tl.maximum(largest, tl.max(scores))
        shares, decay = tl.exp(scores - largest), tl.exp(earlier - largest)
        total = total * decay + tl.sum(shares)
        result = result * decay + tl.sum(shares * tl.load(values + at, tokens < count, 0.0), 0)
    tl.store(out + head * DIM + cols, result / total)


@triton.jit
def advance(tokens, position, chosen, prompt_length):
    following = tl.load(position) + 1
    tl.debug_barrier()  # every thread has read the position before one writes it
    tl.store(tokens + following, tl.load(chosen), following >= prompt_length)
    tl.store(position, following)
