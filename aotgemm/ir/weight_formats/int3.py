"""int3: codes from 0 to 7. Without zero points, the code 4 stands for 0.

In each half, a fragment has 8 bits in the first plane and 4 in the second. The first plane has two
whole codes, and the second has one. The fourth code takes the bits that are left in both.
"""

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import BitMove, BitMoves
from aotgemm.ir.weight_formats.unsigned import UnsignedFormat


class Int3(UnsignedFormat):
    name = "int3"
    group_sizes = (16, 32)
    checkpoints = (Format.PLAIN, Format.GGUF_Q3_K)
    largest_code = 3
    cute_instructions = 17
    triton_instructions = 20

    @property
    def bit_moves(self) -> BitMoves:
        return (
            (BitMove(0b111, 0),),
            (BitMove(0b111, -3),),
            (BitMove(0b111, 0, plane=1),),
            (BitMove(0b011, -6), BitMove(0b100, -1, plane=1)),
        )


FORMAT = Int3
