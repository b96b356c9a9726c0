"""What MXFP4 and NVFP4 share: their codes are e2m1 floats, with 1 bit of sign, 2 of exponent and 1
of mantissa.

A kernel decodes such a code by moving its bits into a 16-bit float: the sign to the sign bit, and
the others around the low end of the exponent. That float is the code's value, but too small by a
power of two, which each of the two formats makes up for in its own way.
"""

from collections.abc import Sequence

from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.weight_formats.base import (
    Array,
    BitMove,
    BitMoves,
    Fragment,
    PairInstructions,
    Sample,
    WeightFormat,
    Word,
)

MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # by a code's low three bits

# The four codes in a half are interleaved so that as many pairs as possible need only one move.
_BIT_MOVES: dict[Dtype, BitMoves] = {
    "bf16": (
        (BitMove(0x81C0, 0),),
        (BitMove(0x81C0, 3),),
        (BitMove(0x81C0, 6),),
        (BitMove(0x8000, 1), BitMove(0x100, -5), BitMove(0xC0, -4)),
    ),
    "fp16": (
        (BitMove(0x8E00, 0),),
        (BitMove(0x8E00, 3),),
        (BitMove(0x8000, 1), BitMove(0xE00, 6)),
        (BitMove(0x8000, 2), BitMove(0xE00, 9)),
    ),
}


def nearest_codes(values: Array, sample: Sample) -> Array:
    """Sets the sample's codes to those nearest to the values, and returns the codes' values."""
    import numpy as np

    magnitudes = np.array(MAGNITUDES)
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    nearest = np.searchsorted(midpoints, np.abs(values))
    codes = (nearest + 8 * (values < 0)).astype(np.uint8)
    two_to_a_byte = codes[:, 0::2] | codes[:, 1::2] << 4
    sample.tensors["codes"] = (two_to_a_byte.view(np.int8), "int8")
    return np.concatenate([magnitudes, -magnitudes])[codes]


class E2m1Format(WeightFormat):
    largest_code = 6

    @property
    def bit_moves(self) -> BitMoves:
        return _BIT_MOVES[self.mma_type]

    def quantize_codes(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        """Sets the sample's codes for these scales, and returns `code * scale`."""
        scale = sample.per_weight(scales)
        return nearest_codes(wanted / scale, sample) * scale

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        """The result is too small by a factor: 2^126 in bf16, and 2^14 in fp16."""
        return self.cute_moved_bits(pairs, fragment, pair, pairs.constant(0))

    def cute_byte_scales(
        self, pairs: PairInstructions, words: Sequence[Word], group: int, left: int, top_bits: int
    ) -> list[Word]:
        """`cute_scales` for a scale of one byte, which becomes `top_bits | byte << left`."""
        word = pairs.shifted(words[group // 2], left - 8 * (group % 2))
        return pairs.halves(pairs.masked(word, 0xFF << left, pairs.constant(top_bits)))
