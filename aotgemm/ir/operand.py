"""A function's operands: their element types, and their extents in terms of the problem's sizes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS, Packing

SCALE_BLOCK = 128  # the elements along K, and the rows of W, that share a block scale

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
    "integer",  # these two are a helper's: a value, and memory whose extent only it knows
    "bytes",
]
Passing = Literal["float", "integer", "address", "strided", "packed"]

_PASSED_AS: dict[Kind, Passing] = {
    "scalar": "float",
    "integer": "integer",
    "offsets": "address",
    "bytes": "address",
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
        text = f"ceil({self.dim}/{self.per})" if self.per > 1 else str(self.dim)
        return f"{text} + {self.plus}" if self.plus else text


_M, _N, _K, _ONE = Axis("m"), Axis("n"), Axis("k"), Axis()

# Rows and columns.
_AXES: dict[Kind, tuple[Axis, Axis]] = {
    "activation": (_M, _K),
    "weight": (_N, _K),
    "matrix": (_M, _N),
    "per_row": (_M, _ONE),
    "per_col": (_ONE, _N),
    "device_scalar": (_ONE, _ONE),
    "scalar": (_ONE, _ONE),
    "a_blocks": (_M, Axis("k", SCALE_BLOCK)),
    "w_blocks": (Axis("n", SCALE_BLOCK), Axis("k", SCALE_BLOCK)),
    "offsets": (_ONE, Axis("batch", plus=1)),
    "integer": (_ONE, _ONE),
    "bytes": (_ONE, _ONE),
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
        return _AXES[self.kind]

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
