"""A function's operands: their element types, and their extents in terms of the problem's sizes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS, Packing

SCALE_BLOCK = 128  # the elements along K, and the rows of W, that share a block scale
PART = 64  # the columns that share a partial sum of squares

Dim = Literal["m", "n", "k", "batch"]
Kind = Literal[
    "activation",
    "weight",
    "matrix",
    "per_row",
    "per_col",
    "device_scalar",
    "scalar",
    "a_blocks",
    "w_blocks",
    "offsets",
    "integer",  # a value
    "list",  # contiguous: an index for each row, unless it has axes of its own
    "n_parts",  # a value for each row and each so many columns of D
    "k_parts",  # and of A; an epilogue reads their sum
    "per_head",  # a value for each column of a head
    "table",  # RoPE's, with a row for each position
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
    """Its length is ceil(dim / per) * times + plus; no dim counts as 1. C has the same."""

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
        text += f" * {self.times}" if self.times > 1 else ""
        return f"{text} + {self.plus}" if self.plus else text


_M, _N, _K, _ONE = Axis("m"), Axis("n"), Axis("k"), Axis()

# Rows and columns, of the kinds that have any and always the same.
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
    name: str
    kind: Kind
    dtype: Dtype
    output: bool = False
    optional: bool = False  # the caller may pass null
    unread_if_zero: int | None = None  # the runtime passes null when the scalar in this slot is 0
    scales: Literal["a", "w", "up"] | None = None  # the matrix that it is the scale of
    packing: Packing | None = None  # of weights whose scales and zero points lie among their codes
    own_axes: tuple[Axis, Axis] | None = None
    index: int | None = None  # the slot of a list that says which of its rows each row of D uses
    row_count: int | None = None  # the slot of an integer that counts its rows, in place of M
    by_pointers: bool = False  # `data` is an array of addresses, one for each matrix of a batch

    @property
    def size(self) -> int:
        """The bytes that a stride of 1 stands for."""
        return bytes_of(self.dtype)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        if packing := self.packing:  # panels, and the bytes of each
            return Axis("n", PANEL_ROWS), Axis(
                "k", CHUNK_K, packing.header_bytes, packing.chunk_bytes
            )
        return self.own_axes or _AXES.get(self.kind, (_ONE, _ONE))

    @property
    def passed_as(self) -> Passing:
        """What the C caller gives. Of a packed operand's strides, only the batch's counts."""
        return "packed" if self.packing else _PASSED_AS.get(self.kind, "strided")

    @property
    def nullable(self) -> bool:
        """Whether a kernel has to test the pointer."""
        return self.optional or self.unread_if_zero is not None

    @property
    def by_row_stride(self) -> bool:
        """A scale for each row of W runs over N like a bias, but is indexed like W."""
        return self.kind == "per_col" and self.scales is not None

    def extent(self, m: int, n: int, k: int, batch: int = 1) -> tuple[int, int]:
        rows, cols = (axis.length(Shape(m, n, k, batch)) for axis in self.axes)
        return rows, cols
