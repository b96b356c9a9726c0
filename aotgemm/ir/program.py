"""An op as data: its operands, and a flat list of nodes from the product to the outputs.

Each kernel family and the NumPy reference interpret this list, so none knows a step by name.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from aotgemm.ir.dtypes import BITS, FP8, HALVES, Dtype, promoted
from aotgemm.ir.microscaling import MICROSCALINGS, Microscaling
from aotgemm.ir.nodes import EXACT_IN_FP64, REDUCTIONS, Node, NodeKind
from aotgemm.ir.operand import Kind, Operand
from aotgemm.ir.packing import Packing

Scaling = Literal["none", "tensor", "row", "block"]
Batching = Literal["none", "strided", "grouped", "pointers"]
Layout = Literal["mk_nk", "mk_kn", "km_nk", "km_kn"]

# A slot is an index into Program.operands. The params struct's fields follow these three.
A, W, D = 0, 1, 2
FIRST_FIELD = 3
OFFSETS = FIRST_FIELD  # in a grouped op
MAX_OPERANDS = 32  # the runtime keeps a set of slots in 32 bits


class Factor(NamedTuple):
    """The slots of A, W or the up weights, and of that matrix's scales."""

    data: int
    scales: int | None


@dataclass(frozen=True)
class Heads:
    """D's columns are the heads of q, then of k, then of v."""

    dim: int
    counts: int  # the slot of `q_heads`, which `kv_heads` follows
    rotary_dim: int = 0
    interleaved: bool = False

    @property
    def distance(self) -> int:
        """How many columns lie from the first of a RoPE pair to the second."""
        return 1 if self.interleaved else self.rotary_dim // 2


class CacheSlots(NamedTuple):
    """The slots of the operands with which a step writes to a paged KV cache."""

    keys: int
    values: int
    slot_mapping: int
    block_size: int
    blocks: int

    @classmethod
    def starting_at(cls, first: int) -> "CacheSlots":
        return cls(*range(first, first + len(cls._fields)))


@dataclass(frozen=True)
class Product:
    """How A and W are multiplied."""

    acc: Dtype = "fp32"
    precision: Literal["ieee", "tf32", "tf32x3"] = "ieee"
    fast_accum: bool = False
    a_scaling: Scaling = "none"
    w_scaling: Scaling = "none"


@dataclass(frozen=True)
class Program:
    """All that an op computes. A node refers to earlier nodes, and to operands by their slots."""

    operands: tuple[Operand, ...]
    nodes: tuple[Node, ...]
    product: Product = Product()
    batching: Batching = "none"
    layout: Layout = "mk_nk"  # each variant has a copy of the program with its layout
    heads: Heads | None = None

    def slots(self, *kinds: Kind, output: bool | None = None) -> list[int]:
        """Returns the slots of operands of these kinds. `output` picks only outputs or inputs."""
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
    def factors(self) -> list[Factor]:
        """A, W and, in a gated op, the up weights."""
        scales = {operand.scales: slot for slot, operand in enumerate(self.operands)}
        named = zip((A, *self.weights), ("a", "w", "up"), strict=False)
        return [Factor(slot, scales.get(name)) for slot, name in named]  # type: ignore[call-overload]

    @property
    def gated(self) -> bool:
        return len(self.weights) == 2

    @property
    def grouped(self) -> bool:
        return self.batching == "grouped"

    @property
    def stacked(self) -> bool:
        """Whether the op multiplies a batch of matrices that all have the same shape."""
        return self.batching in ("strided", "pointers")

    @property
    def reductions(self) -> dict[int, NodeKind]:
        """Each reduced output's slot, with its member of REDUCTIONS."""
        return {node.slot: node.op for node in self.nodes if node.op in REDUCTIONS}

    @property
    def span(self) -> int:
        """How many neighbouring columns of D depend on each other, as those of a head do.

        No tile may cut such a run of columns. It is 1 if each column stands alone.
        """
        return max(1, self.heads.dim if self.heads else 0, *(node.width for node in self.nodes))

    @property
    def gathers(self) -> bool:
        return self.operands[A].index is not None

    @property
    def scatters(self) -> bool:
        return self.operands[D].index is not None

    @property
    def fp8(self) -> bool:
        """Whether FP8 is multiplied by FP8, which packed weights may first be decoded to."""
        w = self.packing.format.mma_type if self.packing else self.operands[W].dtype
        return self.operands[A].dtype in FP8 and w in FP8

    @property
    def packing(self) -> Packing | None:
        return self.operands[W].packing

    @property
    def microscaled_a(self) -> Microscaling | None:
        return MICROSCALINGS.get(self.operands[A].dtype)

    @property
    def microscaled_d(self) -> Microscaling | None:
        return MICROSCALINGS.get(self.operands[D].dtype)

    @property
    def narrow_weights(self) -> bool:
        """Whether our code converts the weights in registers, into A's type.

        It does for packed weights, unless A is microscaled, and for plain 8-bit weights with a
        16-bit A.
        """
        if self.packing:
            return not self.microscaled_a
        return self.operands[A].dtype in HALVES and BITS[self.operands[W].dtype] <= 8

    @property
    def multiplied_as(self) -> Dtype:
        """The type that A and W have in the MMA.

        For FP8 by FP8 this is fp16, which applies only where the tensor cores do not take FP8.
        """
        if self.packing and not self.fp8:
            return self.packing.format.mma_type
        dtype = promoted(self.operands[A].dtype, self.operands[W].dtype)
        return "fp16" if dtype == "int8" and self.product.acc != "int32" else dtype

    @property
    def block_scales(self) -> list[int]:
        """The slots of the scales that change along K, and so apply inside the main loop."""
        return self.slots("a_blocks", "w_blocks")

    @property
    def promotes(self) -> bool:
        """Whether the tensor cores' sums move to fp32 registers after each SCALE_BLOCK of K.

        With packed weights, FP8 sums stay in the tensor cores, as they do with `fast_accum`.
        """
        keeps_fp8_sums = self.product.fast_accum or self.packing is not None
        return bool(self.block_scales) or (self.fp8 and not keeps_fp8_sums)

    @property
    def exact(self) -> bool:
        """Whether int32 sums are stored in D unchanged, with no epilogue between."""
        plain = (
            len(self.nodes) == 2 and self.nodes[0].op == NodeKind.PRODUCT and not self.block_scales
        )
        return plain and self.product.acc == self.operands[D].dtype == "int32"

    @property
    def in_fp64(self) -> bool:
        """Whether the epilogue computes in fp64.

        It does if it combines int32 sums with int32 operands, which fp32 would round.
        """

        def types(op: NodeKind) -> set[Dtype]:
            return {self.operands[node.slot].dtype for node in self.nodes if node.op == op}

        integers = self.product.acc == "int32" and not self.block_scales
        arithmetic = all(node.op in EXACT_IN_FP64 for node in self.nodes)
        loads_int32 = "int32" in types(NodeKind.LOAD)
        stores_only_int32 = types(NodeKind.STORE) == {"int32"}
        return integers and arithmetic and loads_int32 and stores_only_int32

    def transposed(self, slot: int) -> bool:
        """Whether this operand is column-major in the program's layout."""
        kind = self.operands[slot].kind
        if kind == "activation":
            return self.layout.startswith("km")
        return kind == "weight" and self.layout.endswith("kn")

    def is_batched(self, slot: int) -> bool:
        """Whether each matrix of a batch, or each group, has a separate copy of this operand."""
        operand = self.operands[slot]
        if self.grouped:
            return operand.kind in ("weight", "per_col") or operand.scales in ("w", "up")
        return self.stacked and operand.kind != "scalar"

    def rounds_to_tf32(self, slot: int) -> bool:
        """Whether this operand has to be rounded to tf32 before it is multiplied.

        Otherwise the tensor cores would cut its last bits off, which shrinks every product.
        """
        is_factor = slot in (A, *self.weights) and self.operands[slot].dtype == "fp32"
        return is_factor and self.product.precision == "tf32"
