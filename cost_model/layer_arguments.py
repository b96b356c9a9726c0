"""Makes the arguments that the steps of a whole layer need, for `sweep.py` to time them with.

Other operands are just random numbers. These have to be valid, and to be like those of a real
model, because they decide which memory a kernel touches.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.calls import Strided
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import A, CacheSlots, Program

_QUERY_HEADS_PER_KV_HEAD = 4
_TOKENS_IN_CACHE_BLOCK = 16
_EXPERTS_PER_TOKEN = 8
_EPSILON = 1e-5


class LayerArguments(NamedTuple):
    """Each of these maps a slot to its argument."""

    numbers: dict[int, float]  # the fields that are passed by value
    lists: dict[int, NDArray[Any]]
    cache_strides: dict[int, Strided]  # their addresses are still 0


def with_whole_heads(shape: Shape, program: Program) -> Shape:
    """Rounds N up to whole heads, with at least one for each of q, k and v."""
    if not program.heads:
        return shape
    heads = max(3, -(-shape.n // program.heads.dim))
    return shape._replace(n=heads * program.heads.dim)


def layer_arguments(program: Program, shape: Shape) -> LayerArguments:
    """The rows are one sequence's tokens in order, or in a grouped op tokens at random."""
    numbers: dict[int, float] = dict.fromkeys(program.slots("scalar"), _EPSILON)
    lists = {slot: np.arange(shape.m) for slot in program.slots("list")}
    cache_strides = {}

    for operand in program.operands:
        if operand.row_count:
            numbers[operand.row_count] = shape.m
    a = program.operands[A]
    if a.index and a.row_count:
        tokens = -(-shape.m // _EXPERTS_PER_TOKEN)
        numbers[a.row_count] = tokens
        lists[a.index] = np.random.default_rng(0).permutation(shape.m) % tokens

    if program.heads:
        head_dim = program.heads.dim
        heads = shape.n // head_dim
        kv_heads = max(1, heads // (_QUERY_HEADS_PER_KV_HEAD + 2))
        numbers[program.heads.counts] = heads - 2 * kv_heads
        numbers[program.heads.counts + 1] = kv_heads
        if caches := program.slots("cache"):
            slots = CacheSlots.starting_at(caches[0])
            numbers[slots.block_size] = _TOKENS_IN_CACHE_BLOCK
            numbers[slots.blocks] = -(-shape.m // _TOKENS_IN_CACHE_BLOCK)
            token_stride = kv_heads * head_dim
            block_stride = _TOKENS_IN_CACHE_BLOCK * token_stride
            cache_strides = dict.fromkeys(caches, Strided(0, token_stride, head_dim, block_stride))

    typed_lists = {slot: rows.astype(program.operands[slot].dtype) for slot, rows in lists.items()}
    return LayerArguments(numbers, typed_lists, cache_strides)
