"""int6: codes from 0 to 63. Without zero points, the code 32 stands for 0.

In each half, a fragment has 16 bits in the first plane and 8 in the second. The first plane has two
whole codes, and the second has one. The fourth code takes the bits that are left in both.
"""

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import BitMove, BitMoves
from aotgemm.ir.weight_formats.linear import GGUF_UP_TO_6_BITS
from aotgemm.ir.weight_formats.unsigned import UnsignedFormat


class Int6(UnsignedFormat):
    name = "int6"
    group_sizes = (16, 32)
    checkpoints = (Format.PLAIN, *GGUF_UP_TO_6_BITS)
    largest_code = 31
    cute_instructions = 17
    triton_instructions = 20

    @property
    def bit_moves(self) -> BitMoves:
        return (
            (BitMove(0b111111, 0),),
            (BitMove(0b111111, -6),),
            (BitMove(0b111111, 0, plane=1),),
            (BitMove(0b001111, -12), BitMove(0b110000, -2, plane=1)),
        )


FORMAT = Int6
