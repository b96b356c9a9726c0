"""Packed e4m3: each code is an FP8 number, and a weight is that number times its group's scale."""

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import (
    WHOLE_ROW,
    Array,
    Fragment,
    PairInstructions,
    Sample,
    Word,
)
from aotgemm.ir.weight_formats.linear import LinearFormat


class E4m3(LinearFormat):
    name = "e4m3"
    group_sizes = (128, 64, 32, 16, WHOLE_ROW)
    checkpoints = (Format.PLAIN,)
    largest_code = 448
    plain_type = "e4m3"
    cute_instructions = 20
    triton_instructions = 32

    def nearest_codes(self, values: Array, sample: Sample) -> Array:
        return sample.rounded(values, "e4m3")

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        return pairs.from_bytes(fragment[0].words[pair // 2], pair % 2, "e4m3")


FORMAT = E4m3
