"""Defines the nodes of a program, which are the operations between the product and the outputs.

Three interpreters run them: the NumPy reference, the Triton GEMM and the Hopper kernel. Each of
them has to handle every `NodeKind`.
"""

from dataclasses import dataclass
from enum import StrEnum


class NodeKind(StrEnum):
    """What a node computes. Objects and manifests store the values, so those cannot change.

    In the comments, x, y and z are the node's inputs. `slot`, `number` and `width` are its fields.
    """

    # These have no inputs.
    PRODUCT = "product"  # the accumulators of A times W
    UP = "up"  # in a gated op, the accumulators of A times the up weights
    CONST = "const"  # `number`
    K = "k"  # the problem's K
    LOAD = "load"  # the operand in `slot`

    # The primitives are functions of one element of each input.
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    MUL_OR_0 = "mul_or_0"  # x * y, but 0 where x is 0, even if y is NaN
    DIV = "div"
    FMA = "fma"  # x * y + z, rounded once
    MIN = "min"
    MAX = "max"
    ABS = "abs"
    EXP2 = "exp2"
    LOG = "log"
    SQRT = "sqrt"
    RSQRT = "rsqrt"
    RCP = "rcp"  # 1 / x
    TANH = "tanh"
    ERF = "erf"

    # These choose one of their inputs.
    IF_PRESENT = "if_present"  # x if the caller gave the operand in `slot`, else y
    BY_HEAD = "by_head"  # x in the heads of q, y in those of k, and z in those of v
    IF_ROTATED = "if_turned"  # x in the columns of a head that RoPE rotates, else y

    # These need the values of other columns.
    SUM_ACROSS = "sum_across"  # sums each run of `width` columns, and gives all of them the result
    MAX_ACROSS = "max_across"  # the same, with the maximum
    PARTNER = "partner"  # the other value of a column's RoPE pair, negated for the pair's first

    # These write x to an output.
    STORE = "store"  # writes every element to `slot`
    STORE_PARTS = "store_parts"  # writes to `slot` one value for each run of a `*_ACROSS` node
    STORE_CACHE = "store_cache"  # writes the heads of k to `slot`, and those of v to the next slot
    # Quantizes each run of `width` columns to D's microscaled type, with any global scale y. It
    # writes the codes to D, and the scales to `slot`.
    STORE_MICROSCALED = "store_microscaled"

    # These reduce each row of x over N, and write the result to `slot`.
    REDUCE_SUM = "reduce_sum"
    REDUCE_MAX = "reduce_max"
    REDUCE_LSE = "reduce_lse"  # log(sum(exp(x)))
    REDUCE_ARGMAX = "reduce_argmax"


ACROSS = (NodeKind.SUM_ACROSS, NodeKind.MAX_ACROSS, NodeKind.PARTNER)
STORES = (NodeKind.STORE, NodeKind.STORE_PARTS, NodeKind.STORE_CACHE, NodeKind.STORE_MICROSCALED)
REDUCTIONS = (NodeKind.REDUCE_SUM, NodeKind.REDUCE_MAX, NodeKind.REDUCE_LSE, NodeKind.REDUCE_ARGMAX)

# An epilogue of integers can run in fp64 if it has only these kinds. See `Program.in_fp64`.
EXACT_IN_FP64 = (
    NodeKind.PRODUCT,
    NodeKind.UP,
    NodeKind.CONST,
    NodeKind.LOAD,
    NodeKind.IF_PRESENT,
    NodeKind.STORE,
    NodeKind.ADD,
    NodeKind.SUB,
    NodeKind.MUL,
    NodeKind.MUL_OR_0,
    NodeKind.FMA,
    NodeKind.MIN,
    NodeKind.MAX,
    NodeKind.ABS,
)


@dataclass(frozen=True)
class Node:
    """One fp32 value for each element of D, computed from earlier nodes."""

    op: NodeKind
    inputs: tuple[int, ...] = ()  # indexes of earlier nodes in the program
    slot: int = 0  # the index of an operand of the program
    number: float = 0.0
    width: int = 0
