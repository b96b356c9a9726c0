"""A function's operands: their element types, and their extents in terms of the problem's sizes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS, Packing

SCALE_BLOCK = 128  # the elements along K, and the rows of W, that share a block scale
PART = 64  # the columns that share a partial sum of squares

Dim = Literal["m", "n", "k", "batch"]
Kind = Literal[
    "activation",  # A
    "weight",  # W, or a gated op's up weights
    "matrix",  # it has D's shape
    "per_row",  # a value for each row of D
    "per_col",  # a value for each column of D
    "device_scalar",  # one value in the GPU's memory
    "scalar",  # a float that is passed by value
    "a_blocks",  # A's block scales
    "w_blocks",  # a weight matrix's block scales
    "microscales",  # the scales of a microscaled A or D, in words of four
    "offsets",  # the first row of each group, and the end of the last
    "integer",  # an integer that is passed by value
    "list",  # a contiguous array, with an index for each row unless `own_axes` says otherwise
    "n_parts",  # a partial result for each row and each run of columns of D
    "k_parts",  # the same for A's columns; an epilogue reads each row's sum of them
    "per_head",  # a value for each column of a head
    "table",  # RoPE's table, with a row for each position
    "cache",  # paged keys or values
    "bytes",  # memory whose extent only a helper knows
]
Passing = Literal["float", "integer", "address", "strided", "packed", "cache"]

_PASSED_AS: dict[Kind, Passing] = {
    "scalar": "float",
    "integer": "integer",
    "offsets": "address",
    "list": "address",
    "bytes": "address",
    "cache": "cache",
}


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    batch: int = 1


@dataclass(frozen=True)
class Axis:
    """An operand's number of rows or columns, which is `ceil(dim / per) * times + plus`.

    A `dim` of None counts as 1. The runtime computes the same in `aot_length`.
    """

    dim: Dim | None = None
    per: int = 1
    plus: int = 0
    times: int = 1

    def length(self, shape: Shape) -> int:
        size = int(getattr(shape, self.dim)) if self.dim else 1
        return -(-size // self.per) * self.times + self.plus

    def __str__(self) -> str:
        if not self.dim:
            return str(self.times + self.plus)
        text = f"ceil({self.dim}/{self.per})" if self.per > 1 else self.dim
        if self.times > 1:
            text += f" * {self.times}"
        return f"{text} + {self.plus}" if self.plus else text


_M = Axis("m")
_N = Axis("n")
_K = Axis("k")
_ONE = Axis()

# The rows and columns of each kind. The other kinds are single values, or have `own_axes`.
_AXES: dict[Kind, tuple[Axis, Axis]] = {
    "activation": (_M, _K),
    "weight": (_N, _K),
    "matrix": (_M, _N),
    "per_row": (_M, _ONE),
    "per_col": (_ONE, _N),
    "a_blocks": (_M, Axis("k", SCALE_BLOCK)),
    "w_blocks": (Axis("n", SCALE_BLOCK), Axis("k", SCALE_BLOCK)),
    "offsets": (_ONE, Axis("batch", plus=1)),
    "list": (_ONE, _M),
    "k_parts": (_M, Axis("k", PART)),
}


@dataclass(frozen=True)
class Operand:
    """An input or output of an op or a helper. Its *slot* is its index among their operands."""

    name: str
    kind: Kind
    dtype: Dtype
    output: bool = False
    optional: bool = False  # the caller may pass null
    unread_if_zero: int | None = None  # the runtime passes null when the scalar in this slot is 0
    scales: Literal["a", "w", "up"] | None = None  # the matrix that it is the scale of
    packing: Packing | None = None  # set for packed weights, which hold their own scales
    own_axes: tuple[Axis, Axis] | None = None  # its rows and columns, if its kind does not say
    index: int | None = None  # the slot of a list that says which of its rows each row of D uses
    row_count: int | None = None  # the slot of an integer that counts its rows, in place of M
    by_pointers: bool = False  # `data` is an array of addresses, one for each matrix of a batch

    @property
    def size(self) -> int:
        """The bytes that a stride of 1 stands for."""
        return bytes_of(self.dtype)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """Its rows and its columns. For packed weights, those are the panels and their bytes."""
        if packing := self.packing:
            panel_bytes = Axis("k", CHUNK_K, plus=packing.header_bytes, times=packing.chunk_bytes)
            return Axis("n", PANEL_ROWS), panel_bytes
        return self.own_axes or _AXES.get(self.kind, (_ONE, _ONE))

    @property
    def passed_as(self) -> Passing:
        """How the C caller passes it. A packed operand has no row or column stride."""
        return "packed" if self.packing else _PASSED_AS.get(self.kind, "strided")

    @property
    def nullable(self) -> bool:
        """Whether a kernel has to test the pointer."""
        return self.optional or self.unread_if_zero is not None

    @property
    def by_row_stride(self) -> bool:
        """Whether it is a scale for each row of W. That runs over N as a bias does, but it is
        indexed as W is, by its row stride."""
        return self.kind == "per_col" and self.scales is not None

    def extent(self, m: int, n: int, k: int, batch: int = 1) -> tuple[int, int]:
        rows, cols = (axis.length(Shape(m, n, k, batch)) for axis in self.axes)
        return rows, cols
