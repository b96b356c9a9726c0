"""Packed int8: each code is a signed byte. It also holds a checkpoint's narrower codes."""

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import (
    WHOLE_ROW,
    Array,
    Fragment,
    PairInstructions,
    Sample,
    Word,
)
from aotgemm.ir.weight_formats.linear import GGUF_UP_TO_6_BITS, INT4_CHECKPOINTS, LinearFormat

# The codes of the last two stand for signed bytes, which are looked up while packing.
_GGUF_BYTES = (Format.GGUF_Q8_0, Format.GGUF_IQ4_NL, Format.GGUF_IQ4_XS)


class Int8(LinearFormat):
    name = "int8"
    group_sizes = (128, 64, 32, 16, WHOLE_ROW)
    takes_zero_points = True
    checkpoints = tuple(sorted({*INT4_CHECKPOINTS, *GGUF_UP_TO_6_BITS, *_GGUF_BYTES}))
    largest_code = 127
    cute_instructions = 20
    triton_instructions = 20

    def nearest_codes(self, values: Array, sample: Sample) -> Array:
        return sample.rounded(values, "int8")

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        codes = pairs.from_bytes(fragment[0].words[pair // 2], pair % 2, "int8")
        return pairs.subtract(codes, zero) if self.zero_points == "integer" else codes


FORMAT = Int8
