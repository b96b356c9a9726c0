"""int4 for e4m3 activations. `fp8.py` defines the terms.

A row's scale is its largest group scale divided by 32, so the largest relative scale is 32. As that
is a power of two, that group's weights are exact, as are all of a row that has one scale. It is the
largest power of two with which the value -8 stays within e4m3's limit of 448, so it leaves the most
room for smaller scales. A relative scale is stored as an fp16 with 8 significant bits. Its product
with a code is then exact in fp16, and is rounded only once, to e4m3.

The table has 16 entries, and prmt reaches only 8. So entries 0 to 7 are the *low table*, and 8 to
15 the *high table*. A kernel looks each code up in both and xors the results, as `iq4.py` does.

Bit 3 of a stored code picks the table that gives the entry. The other table's prmt returns 0x00 or
0xFF, from the top bit of its byte at the same index. Entries i and i + 8 share a sign. Where that
is negative, entry i + 8 is stored inverted, so that the xor is right either way:

- Code i gives entry i xor 0x00, because the inverted entry's top bit is 0.
- Code i + 8 gives the inverted entry xor 0xFF, which undoes the inversion.
"""

from collections.abc import Sequence

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.weight_formats.base import (
    WHOLE_ROW,
    Array,
    PairInstructions,
    Sample,
    StoredBit,
    Word,
)
from aotgemm.ir.weight_formats.fp8 import SIGN_BITS, Fp8Format, Table, nibble_of

# What each stored code stands for. In this order, the table's four words are cheap to make. The
# scale times 1 to 4 gives both words of the low table, and times 5 to 8 both of the high table.
VALUES = (1, 2, 3, 4, -1, -2, -3, -4, 5, 6, 7, 0, -5, -6, -7, -8)
LARGEST_RELATIVE_SCALE = 32.0

TABLE_FLAGS = 0x88888888  # bit 3 of each stored code
COPIES_OF_FIRST_SIGN = 0x8888  # the indexes with which prmt fills a word with its first byte's sign
ZEROES_ENTRY_11 = 0x80FFFFFF  # this mask turns 8 times the scale into a zero of the same sign
MAGNITUDE_BITS = 0x7F7F7F7F

# The bits of the pairs of fp16 (1, 2) and (3, 4), and of (5, 6) and (7, 8).
SMALL_FACTORS = (0x40003C00, 0x44004200)
LARGE_FACTORS = (0x46004500, 0x48004700)


class Int4ForFp8(Fp8Format):
    name = "int4"
    group_sizes = (128, WHOLE_ROW)
    checkpoints = (Format.PLAIN, Format.GPTQ, Format.GPTQ_V2, Format.COMPRESSED_TENSORS)
    largest_code = 7
    cute_instructions = 12  # 9 for the look-ups, and a quarter of a table's 12
    triton_instructions = 20

    @property
    def accepts_zeros(self) -> bool:
        return True

    @property
    def middle_code(self) -> int:
        return 8

    def stored_bits(self, pair: int, second: bool) -> tuple[StoredBit, ...]:
        return tuple(StoredBit(0, 4 * nibble_of(pair, second) + bit) for bit in range(4))

    def quantize(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        import numpy as np

        # Some quantizers write negative scales, so a fifth of the groups get one.
        scales = np.where(sample.random_factors(0, 5) < 1, -scales, scales)
        scales = sample.rounded(scales, "fp32")
        values = np.rint(wanted / sample.per_weight(scales)).clip(-8, 7)
        sample.tensors["codes"] = (values + self.middle_code, "int8")
        sample.tensors["scales"] = (scales, "fp32")
        return self.as_multiplied(values, scales, sample)

    def as_multiplied(self, values: Array, scales: Array, sample: Sample) -> Array:
        """Returns the weights that a kernel makes of values from -8 to 7 and their scales."""
        import numpy as np

        largest = np.abs(scales).max(axis=1, keepdims=True, initial=0)
        ratios = sample.rounded(scales / np.where(largest > 0, largest, 1), "fp32")
        # This stands for an fp16 with 8 significant bits, which is the precision of bf16.
        relative = sample.rounded(ratios * LARGEST_RELATIVE_SCALE, "bf16")
        in_e4m3 = sample.rounded(values * sample.per_weight(relative), "e4m3")
        return in_e4m3 * (largest / LARGEST_RELATIVE_SCALE)

    def cute_scales(
        self, pairs: PairInstructions, words: Sequence[Word], group: int
    ) -> list[Table]:
        return [_table(pairs, scale) for scale in pairs.halves(words[group])]

    def cute_look_up(self, pairs: PairInstructions, word: Word, row: int, table: Table) -> Word:
        flipped = pairs.xor(word, pairs.word(TABLE_FLAGS))
        if row == 1:
            word, flipped = pairs.high_half(word), pairs.high_half(flipped)
        from_low_table = pairs.pick_bytes(table[0], table[1], word)
        from_high_table = pairs.pick_bytes(table[2], table[3], flipped)
        # The mask keeps every bit. Unlike `xor`, `masked_xor` stays before the wgmma fence.
        return pairs.masked_xor(from_low_table, 0xFFFFFFFF, from_high_table)


def _table(pairs: PairInstructions, scale: Word) -> Table:
    """Returns the four words of VALUES times the scale, which may be negative."""
    small, large = (
        pairs.to_e4m3(*(pairs.multiply(scale, pairs.word(pair)) for pair in factors))
        for factors in (SMALL_FACTORS, LARGE_FACTORS)
    )
    ones_if_negative = pairs.pick_bytes(large, 0, COPIES_OF_FIRST_SIGN)
    return [
        small,
        pairs.xor(small, pairs.word(SIGN_BITS)),
        pairs.masked_xor(large, ZEROES_ENTRY_11, ones_if_negative),
        pairs.xor(pairs.xor(large, ones_if_negative), pairs.word(MAGNITUDE_BITS)),
    ]


FORMAT = Int4ForFp8
