"""MXFP4 for e4m3 activations. `fp8.py` defines the terms.

An e2m1 code times a power of two is an e4m3, as long as it is in range. A group's relative scale is
stored as one byte: the biased exponent that the magnitude 0.5 has in e4m3. The row's largest group
gets 12, which makes its magnitude 6 into 384. The least is 1, as the table has no subnormals. So a
row is exact if its scales span at most 11 powers of two. The packer gives a smaller group the
biased exponent 1, and rounds its codes to the nearest for that scale. A group of zeros does not
count as the largest, because its scale in the checkpoint is arbitrary.

The table has the eight magnitudes. The first is always 0. Doubling the scale adds 8 to the byte of
each of the other seven, since an e4m3's exponent starts at bit 3. So each of the table's two words
takes one multiply-add.

The low three bits of a nibble are a weight's index into the table. The signs are not stored with
their indexes. Weight c of row 0 has its sign in bit 8 * c + 7 of the fragment's word, where its
e4m3 byte needs it. Weight c of row 1 has its sign in bit 8 * c + 3, so it needs a shift first.
"""

from collections.abc import Sequence

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import Array, PairInstructions, Sample, StoredBit, Word
from aotgemm.ir.weight_formats.e2m1 import MAGNITUDES, nearest_codes
from aotgemm.ir.weight_formats.fp8 import SIGN_BITS, Fp8Format, Table, nibble_of

# The range of the biased exponent that a group stores.
LARGEST_EXPONENT = 12
LEAST_EXPONENT = 1
ROW_SCALE_POWER = 6  # a row's scale is its largest group scale divided by 2 to this power
INDEX_BITS = 0x77777777

# Each word of the table is the biased exponent times the first number, plus the second.
TABLE_WORDS = ((0x08080800, 0x0C080000), (0x08080808, 0x1C181410))


class Mxfp4ForFp8(Fp8Format):
    name = "mxfp4"
    group_sizes = (32,)
    checkpoints = (Format.MXFP4, Format.GGUF_MXFP4)
    largest_code = 6
    cute_instructions = 10  # 7 for the look-ups, and 3 for a table
    triton_instructions = 16

    @property
    def scale_bytes(self) -> int:
        return 1

    def stored_bits(self, pair: int, second: bool) -> tuple[StoredBit, ...]:
        nibble = nibble_of(pair, second)
        row, column = divmod(nibble, 4)
        index = [StoredBit(0, 4 * nibble + bit) for bit in range(3)]
        return (*index, StoredBit(0, 8 * column + 7 - 4 * row))

    def quantize(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        import numpy as np

        exponents = np.rint(np.log2(scales))
        sample.tensors["scales"] = ((exponents + 127).astype(np.uint8).view(np.int8), "int8")
        scale = sample.per_weight(2.0**exponents)
        return self.as_multiplied(nearest_codes(wanted / scale, sample), scale)

    def as_multiplied(self, values: Array, scales: Array) -> Array:
        """Returns the weights that a kernel makes of e2m1 values, each of which has its scale."""
        import numpy as np

        largest = np.where(values != 0, scales, 0).max(axis=1, keepdims=True, initial=0)
        raised = np.maximum(scales, largest * 2.0 ** (LEAST_EXPONENT - LARGEST_EXPONENT))
        wanted = np.abs(values) * scales / raised
        magnitudes = np.array(MAGNITUDES)
        midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
        tie_down = np.searchsorted(midpoints, wanted, side="left")
        tie_up = np.searchsorted(midpoints, wanted, side="right")
        tie_to_even = np.where(tie_down % 2 == 0, tie_down, tie_up)
        return np.sign(values) * magnitudes[tie_to_even] * raised

    def cute_scales(
        self, pairs: PairInstructions, words: Sequence[Word], group: int
    ) -> list[Table]:
        exponents = [pairs.byte(words[group // 2], 2 * row + group % 2) for row in (0, 1)]
        return [
            [pairs.multiply_add(exponent, factor, addend) for factor, addend in TABLE_WORDS]
            for exponent in exponents
        ]

    def cute_look_up(self, pairs: PairInstructions, word: Word, row: int, table: Table) -> Word:
        indexes = word & pairs.word(INDEX_BITS)
        if row == 1:
            word, indexes = pairs.shifted(word, 4), pairs.high_half(indexes)
        magnitudes = pairs.pick_bytes(table[0], table[1], indexes)
        return pairs.masked_xor(word, SIGN_BITS, magnitudes)


FORMAT = Mxfp4ForFp8
