"""int5: codes from 0 to 31. Without zero points, the code 16 stands for 0.

In each half, a fragment has 16 bits in the first plane and 4 in the second. The first plane has
three whole codes, and the top bit of the fourth. That takes about half the shifts and masks that it
would if each code had four bits in one plane and its fifth in the other.
"""

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import BitMove, BitMoves
from aotgemm.ir.weight_formats.linear import GGUF_UP_TO_5_BITS
from aotgemm.ir.weight_formats.unsigned import UnsignedFormat


class Int5(UnsignedFormat):
    name = "int5"
    group_sizes = (32, 16)
    checkpoints = (Format.PLAIN, *GGUF_UP_TO_5_BITS)
    largest_code = 15
    cute_instructions = 17
    triton_instructions = 20

    @property
    def bit_moves(self) -> BitMoves:
        return (
            (BitMove(0b11111, 0),),
            (BitMove(0b11111, -5),),
            (BitMove(0b11111, -10),),
            (BitMove(0b10000, -11), BitMove(0b01111, 0, plane=1)),
        )


FORMAT = Int5
