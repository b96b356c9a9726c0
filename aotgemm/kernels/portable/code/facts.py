"""What the Triton kernels know at compile time."""

from typing import NamedTuple


class OperandFacts(NamedTuple):
    kind: str
    element: str  # its dtype
    nullable: bool
    vector: int  # the elements in 16 bytes if its contiguous axis is aligned and whole, else 0
    transposed: bool  # that axis runs down its columns
    steps: bool  # by its batch stride
    reduced: bool


class OpFacts(NamedTuple):
    operands: tuple[OperandFacts, ...]
    nodes: tuple[tuple[str, tuple[int, ...], int, float], ...]  # op, inputs, slot, number
    batching: str
    factor: str  # the dtype that A and W are multiplied as, or "fp8" for their own
    acc: str
    precision: str
    promotes: bool
    exact: bool
    in_fp64: bool
    up: int  # this and the rest are slots, or 0 for none
    a_blocks: int
    w_blocks: int
    up_blocks: int


class TileFacts(NamedTuple):
    m: int
    n: int  # of D
    k: int
    stages: int
    split: int
    fallback: bool
