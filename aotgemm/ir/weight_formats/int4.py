"""int4: codes from 0 to 15. Without zero points, the code 8 stands for 0."""

from aotgemm.ir.weight_formats.base import WHOLE_ROW
from aotgemm.ir.weight_formats.linear import INT4_CHECKPOINTS
from aotgemm.ir.weight_formats.unsigned import UnsignedFormat


class Int4(UnsignedFormat):
    name = "int4"
    group_sizes = (128, 64, 32, WHOLE_ROW)
    checkpoints = INT4_CHECKPOINTS
    largest_code = 7
    cute_instructions = 15
    triton_instructions = 15


FORMAT = Int4
