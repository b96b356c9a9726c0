"""Defines the three kernels that a token needs besides aotgemm's.

Each reads the position from device memory, so that one CUDA graph serves every token.
"""

import triton
import triton.language as tl


@triton.jit
def embed(table, tokens, position, hidden, width):
    """Copies the current token's row of the embedding table into the hidden state."""
    cols = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    token = tl.load(tokens + tl.load(position)).to(tl.int64)
    tl.store(hidden + cols, tl.load(table + token * width + cols, cols < width), cols < width)


@triton.jit
def attend(
    q, keys, values, position, out, q_heads, kv_heads, dim, head_stride, MAX_DIM: tl.constexpr
):
    """A CTA attends for one head of `dim` columns, with an online softmax.

    The caches have the shape [tokens, kv_heads, head_stride], and zeros after each head's columns.
    That padding aligns the heads, so that a thread can load 16 bytes at once whatever `dim` is.
    """
    TOKENS_AT_ONCE: tl.constexpr = 8192 // MAX_DIM  # so that they fit in the CTA's registers
    head = tl.program_id(0)
    cols = tl.arange(0, MAX_DIM)
    count = tl.load(position) + 1
    query = tl.load(q + head * dim + cols, cols < dim, 0.0).to(tl.float32)
    query *= tl.rsqrt(tl.cast(dim, tl.float32))
    largest = float("-inf")
    total = 0.0
    result = tl.zeros((MAX_DIM,), tl.float32)
    for first in range(0, count, TOKENS_AT_ONCE):
        tokens = first + tl.arange(0, TOKENS_AT_ONCE)[:, None]
        offsets = (tokens * kv_heads + head // (q_heads // kv_heads)) * head_stride + cols
        in_cache = (tokens < count) & (cols < head_stride)
        scores = tl.sum(tl.load(keys + offsets, in_cache, 0.0) * query, 1, keep_dims=True)
        scores = tl.where(tokens < count, scores, float("-inf"))
        previous_largest = largest
        largest = tl.maximum(largest, tl.max(scores))
        weights = tl.exp(scores - largest)
        rescale = tl.exp(previous_largest - largest)
        total = total * rescale + tl.sum(weights)
        result = result * rescale + tl.sum(weights * tl.load(values + offsets, in_cache, 0.0), 0)
    tl.store(out + head * dim + cols, result / total, cols < dim)


@triton.jit
def advance(tokens, position, chosen, prompt_length):
    """Moves to the next position, and puts the chosen token there unless the prompt has one."""
    following = tl.load(position) + 1
    tl.debug_barrier()  # every thread has read the position before one writes it
    tl.store(tokens + following, tl.load(chosen), following >= prompt_length)
    tl.store(position, following)
