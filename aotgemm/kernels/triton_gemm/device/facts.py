"""Defines what the Triton GEMM knows at compile time: its constants `OP` and `TILE`.

Triton takes named tuples as constants, so these repeat what the kernel needs from the dataclasses
`Program` and `Tile`. `calls.py` fills them in.
"""

from typing import NamedTuple

import triton.language as tl

from aotgemm.ir.microscaling import Microscaling
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.program import A, D, W
from aotgemm.kernels.triton_support.operands import OperandFacts
from aotgemm.kernels.triton_support.packed import PackedFacts

A_SLOT = tl.constexpr(A)
W_SLOT = tl.constexpr(W)
D_SLOT = tl.constexpr(D)


class NodeFacts(NamedTuple):
    """A `Node` of the program."""

    kind: NodeKind
    inputs: tuple[int, ...]
    slot: int
    number: float
    width: int
    after_barrier: bool  # the CTA's threads wait for each other before this node


class HeadFacts(NamedTuple):
    """The program's `Heads`. In a program without heads, the fields have their defaults."""

    dim: int = 0
    counts: int = 0  # the slot of `q_heads`, which `kv_heads` follows
    rotary_dim: int = 0
    interleaved: bool = False


class OpFacts(NamedTuple):
    """The op's `Program`, as it runs on one architecture."""

    operands: tuple[OperandFacts, ...]
    nodes: tuple[NodeFacts, ...]
    heads: HeadFacts
    batching: str  # "none", "grouped" or "strided", which here includes pointer arrays
    factor: str  # the dtype that A and W are multiplied as, or "fp8" if each keeps its fp8 type
    acc: str
    precision: str
    promotes: bool  # the tensor cores' sums move to fp32 registers after each SCALE_BLOCK of K
    exact: bool  # integer sums go to D as they are
    in_fp64: bool  # the epilogue computes in fp64
    packed: tuple[PackedFacts, ...]  # has one element if the weights are packed, and else none
    row_scales: bool  # the headers of the packed weights' panels hold a scale for each row
    # Like `packed`, each of these has one element or none.
    microscaled_a: tuple[Microscaling, ...]
    microscaled_d: tuple[Microscaling, ...]

    # These are slots, or 0 if the op has no such operand.
    up: int  # the up weights of a gated op
    a_blocks: int  # the block scales of A
    w_blocks: int
    up_blocks: int
    a_microscales: int


class TileFacts(NamedTuple):
    """The tile, and the choices that follow from it."""

    m: int  # the rows of D, for a whole cluster
    n: int  # the columns of D, so in a gated op the rows of one of the two weights
    k: int
    dot_depth: int  # how much of that K one `tl.dot` takes
    split_k: int
    swap_ab: bool  # the weights are the left operand of the tensor cores
    unit_scales: bool  # FP8 goes to the block-scaled instruction, with scales of 1
    persistent: bool
    overlaps_tiles: bool  # a tile's first loads start before the epilogue of the tile before it
    specializes_warps: bool  # some warps only load, and others only multiply
    moves_up_at_end: bool  # the last tile along M ends with A; see `schedule.rows_of_tile`
    masks_all_k: bool  # the loads of every K tile are masked, and not only those of the last
    slices: int  # the epilogue cuts the tile along N into this many, and takes one at a time
    prefetches: bool  # it asks L2 for its first weights before the previous kernel has ended
    splits_at_once: int  # in split-K, how many splits' sums the last CTA has registers for
