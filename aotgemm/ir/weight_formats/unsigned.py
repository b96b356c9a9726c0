"""What int3, int4, int5 and int6 share. Their codes count up from 0.

Without zero points, the middle code stands for 0. That is 4, 8, 16 or 32.
"""

from collections.abc import Sequence

from aotgemm.ir.weight_formats.base import MAGIC, Array, Fragment, PairInstructions, Sample, Word
from aotgemm.ir.weight_formats.linear import LinearFormat


class UnsignedFormat(LinearFormat):
    takes_zero_points = True

    @property
    def middle_code(self) -> int:
        return 1 << self.bits - 1

    def nearest_codes(self, values: Array, sample: Sample) -> Array:
        return values.round().clip(0, (1 << self.bits) - 1)

    def cute_zeros(self, pairs: PairInstructions, words: Sequence[Word], group: int) -> list[Word]:
        """An integer zero point gets MAGIC added, once for its group, as each code will have it."""
        if self.zero_points != "integer":
            return super().cute_zeros(pairs, words, group)
        magic = pairs.constant(MAGIC[self.mma_type])
        return pairs.halves(pairs.add(words[2 * group + 1], magic))

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        """Computes (MAGIC + code) - (MAGIC + zero), which is exact."""
        magic = MAGIC[self.mma_type]
        if self.zero_points != "integer":  # an offset is the weight of the middle code
            zero = pairs.constant(magic + self.middle_code)
        codes = self.cute_moved_bits(pairs, fragment, pair, pairs.constant(magic))
        return pairs.subtract(codes, zero)
