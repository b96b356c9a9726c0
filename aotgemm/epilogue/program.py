"""An op as data: its operands, and a flat list of nodes from the product to the outputs.

The Triton kernels, the CuTe kernel and the NumPy reference each interpret this list, so none of
them knows any step by name.
"""

from dataclasses import dataclass
from typing import Literal

from aotgemm.dtypes import SIZES, Dtype

# An activation is [M, K], a weight [N, K], a matrix [M, N].
Kind = Literal["activation", "weight", "matrix", "per_row", "per_col", "device_scalar", "scalar"]

# A slot is an index into Program.operands. The params struct's fields follow these three.
A, W, D = 0, 1, 2
FIRST_FIELD = 3

REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_lse")


@dataclass(frozen=True)
class Operand:
    name: str
    kind: Kind
    dtype: Dtype
    output: bool = False
    optional: bool = False  # the caller may pass null
    unread_if_zero: int | None = None  # the runtime passes null when the scalar in this slot is 0

    @property
    def size(self) -> int:
        return SIZES[self.dtype]

    @property
    def nullable(self) -> bool:
        """Whether a kernel has to test the pointer."""
        return self.optional or self.unread_if_zero is not None


@dataclass(frozen=True)
class Node:
    """One fp32 value for each element of D, computed from earlier nodes.

    product, up    the accumulators          const, k   a number; the problem's K
    load           the operand in `slot`     if_present inputs[0] if `slot` is there, else inputs[1]
    store          writes to `slot`          reduce_*   reduces over N into `slot`
    anything else  a primitive: add sub mul div fma min max abs exp2 log sqrt rsqrt rcp tanh erf
    """

    op: str
    inputs: tuple[int, ...] = ()
    slot: int = 0
    number: float = 0.0


@dataclass(frozen=True)
class Program:
    operands: tuple[Operand, ...]
    nodes: tuple[Node, ...]

    def slots(self, *kinds: Kind, output: bool | None = None) -> list[int]:
        return [
            slot
            for slot, operand in enumerate(self.operands)
            if operand.kind in kinds and output in (None, operand.output)
        ]

    @property
    def weights(self) -> list[int]:
        """The slots of W and, in a gated op, of the up weights."""
        return self.slots("weight")

    @property
    def gated(self) -> bool:
        return len(self.weights) == 2

    @property
    def reductions(self) -> dict[int, str]:
        """Each reduced output's slot, with its member of REDUCTIONS."""
        return {node.slot: node.op for node in self.nodes if node.op in REDUCTIONS}
