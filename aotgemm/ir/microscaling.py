"""The *microscaled* types of activations, which Blackwell's block-scaled tensor cores multiply.

A matrix of such a type is two operands. One has the *codes*, in bytes. The other has a scale of one
byte for each *block* of a row's columns. An element's value is its code times its block's scale,
and in NVFP4 also times the matrix's *global scale*.

The scales are passed as 32-bit words of four. So wherever the rows of scales start, a kernel can
copy them asynchronously, which takes at least four aligned bytes.
"""

from typing import Literal, NamedTuple

from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Axis, Dim, Operand

SCALES_IN_WORD = 4


class Microscaling(NamedTuple):
    """One of the types. It is a tuple, so that a Triton kernel can have it as a constant."""

    name: Dtype
    code_type: Literal["e2m1", "e4m3"]
    codes_in_byte: int  # the first of two is in the low four bits
    scale_type: Literal["e4m3", "e8m0"]
    block: int
    has_global_scale: bool

    def code_axes(self, columns: Dim) -> tuple[Axis, Axis]:
        """Returns the rows and the bytes of a matrix that has M rows and this many columns."""
        return Axis("m"), Axis(columns, per=self.codes_in_byte)

    def scales_operand(self, name: str, columns: Dim, output: bool) -> Operand:
        words = Axis(columns, per=SCALES_IN_WORD * self.block)
        return Operand(name, "microscales", "int32", output=output, own_axes=(Axis("m"), words))


_NVFP4 = Microscaling(
    name="nvfp4",
    code_type="e2m1",
    codes_in_byte=2,
    scale_type="e4m3",
    block=16,
    has_global_scale=True,
)
_MXFP4 = Microscaling(
    name="mxfp4",
    code_type="e2m1",
    codes_in_byte=2,
    scale_type="e8m0",
    block=32,
    has_global_scale=False,
)
_MXFP8 = _MXFP4._replace(name="mxfp8", code_type="e4m3", codes_in_byte=1)

MICROSCALINGS: dict[Dtype, Microscaling] = {
    microscaling.name: microscaling for microscaling in (_NVFP4, _MXFP4, _MXFP8)
}


def codes_in_element(dtype: Dtype) -> int:
    """Returns how many of a matrix's columns one element of an operand of this type holds."""
    return MICROSCALINGS[dtype].codes_in_byte if dtype in MICROSCALINGS else 1
